//! What QEMU's board offers: a console, an exit, and the means to measure memory.

use cortex_m as _;
use cortex_m_rt::STACK_PAINT_VALUE;
use cortex_m_semihosting::{debug, hio};

unsafe extern "C" {
    // The linker places these.
    static __sidata: u32;
    static __sdata: u32;
    static __edata: u32;
    static _stack_end: u32;
    static _stack_start: u32;
}

#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [usize; 1] = [0];

/// Prints a line. It formats nothing, which keeps `core::fmt` out of the image.
pub fn say(parts: &[&[u8]]) {
    if let Ok(mut console) = hio::hstdout() {
        for part in parts.iter().chain([&&b"\n"[..]]) {
            _ = console.write_all(part);
        }
    }
}

fn say_bytes(what: &str, mut bytes: usize) {
    let mut digits = [b' '; 7];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (bytes % 10) as u8;
        bytes /= 10;
        if bytes == 0 {
            break;
        }
    }
    say(&[what.as_bytes(), &digits]);
}

/// Prints the image's size, and the most RAM that has been in use.
pub fn say_memory() {
    let (bottom, top) = (&raw const _stack_end, &raw const _stack_start);
    let data = (&raw const __edata).addr() - (&raw const __sdata).addr();
    let statics = bottom.addr() - (&raw const __sdata).addr();
    let mut deepest = bottom;
    // SAFETY: start-up painted the whole stack, and this frame is in it, so the scan ends there.
    while unsafe { deepest.read_volatile() } == STACK_PAINT_VALUE {
        deepest = deepest.wrapping_add(1);
    }
    let stack = top.addr() - deepest.addr();
    // Flash starts at address 0, and ends with the initial values of the statics.
    say_bytes("flash_bytes ", (&raw const __sidata).addr() + data);
    say_bytes("static_bytes", statics);
    say_bytes("stack_bytes ", stack);
    say_bytes("ram_bytes   ", statics + stack);
}

pub fn exit(succeeded: bool) -> ! {
    loop {
        debug::exit(if succeeded { debug::EXIT_SUCCESS } else { debug::EXIT_FAILURE });
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(false)
}
