//! Gives the shared library the name that `make install` puts it under.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Its threads and thread-local destructors may outlive a `dlclose`, hence `nodelete`.
    let flags = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux") => "-soname,libworkticket.so.0,-z,nodelete",
        Ok("macos") => "-install_name,@rpath/libworkticket.0.dylib",
        _ => return,
    };
    println!("cargo::rustc-link-arg-cdylib=-Wl,{flags}");
}
