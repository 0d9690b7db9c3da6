//! The one spelling of a host that `egress` patterns and names are compared in.

use core::fmt::Write;
use core::net::Ipv6Addr;

pub(super) type HostName = heapless::String<253, u8>;

/// Lower case and with no trailing dot, or `None` for anything but a bare ASCII host.
pub(super) fn normalize<'a>(name: &'a str, buffer: &'a mut HostName) -> Option<&'a str> {
    if cfg!(feature = "ipv6") && name.contains(':') {
        write!(buffer, "{}", name.parse::<Ipv6Addr>().ok()?).ok()?;
        return Some(buffer);
    }
    let name = name.strip_suffix('.').unwrap_or(name);
    let mut previous = b'.';
    for byte in name.bytes() {
        let in_label = byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        if !in_label && (byte != b'.' || previous == b'.') {
            return None;
        }
        previous = byte;
    }
    if previous == b'.' {
        return None;
    }
    buffer.push_str(name).ok()?;
    buffer.make_ascii_lowercase();
    Some(buffer)
}
