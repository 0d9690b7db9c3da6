//! Compiles the driver, which calls the library through its header as any C program would.

fn main() {
    println!("cargo::rerun-if-changed=driver.c");
    println!("cargo::rerun-if-changed=../../include/workticket.h");
    let mut build = cc::Build::new();
    build.file("driver.c").include("../../include").flag("-Wno-missing-field-initializers");
    build.compile("driver");
}
