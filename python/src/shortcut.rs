//! A direct entry for `Ticket.check`. PyO3's wrapper costs as much as the check itself, so a plain
//! call that passes returns from here. Every other call goes on to the full method in `sinks.rs`.

#![expect(unsafe_code, reason = "CPython calls `check` directly")]

use std::ffi::CStr;
use std::sync::OnceLock;

use pyo3::exceptions::PySystemError;
use pyo3::ffi::{self, Py_ssize_t, PyCFunctionFastWithKeywords, PyObject};
use pyo3::prelude::*;
use pyo3::types::PyString;
use workticket_host::Sink;

use crate::call_out::CallOut;
use crate::convert::utf8;
use crate::ticket::Ticket;

const CONVENTION: i32 = ffi::METH_FASTCALL | ffi::METH_KEYWORDS;
const DOC: &CStr = c"check($self, sink, name=..., *, principal=...)\n--\n\n\
    Return `None` if the effect is allowed, and raise `Refused` if not.";

struct Installed {
    /// A literal in the caller's source is interned, and so is one of these very objects.
    sinks: [Py<PyString>; Sink::ALL.len()],
    full_method: Py<PyAny>,
    full_function: OnceLock<PyCFunctionFastWithKeywords>,
}

static INSTALLED: OnceLock<Installed> = OnceLock::new();

pub(crate) fn install(py: Python) -> PyResult<()> {
    let class = py.get_type::<Ticket>();
    let sinks = std::array::from_fn(|place| PyString::intern(py, Sink::ALL[place].name()).unbind());
    let full_method = class.getattr("check")?.unbind();
    if INSTALLED.set(Installed { sinks, full_method, full_function: OnceLock::new() }).is_err() {
        return Ok(());
    }
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: c"check".as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: check },
        ml_flags: CONVENTION,
        ml_doc: DOC.as_ptr(),
    }));
    // SAFETY: the definition lives for ever and its flags fit `check`; the result is a new reference.
    let method = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition))
    };
    class.setattr("check", method?)
}

unsafe extern "C" fn check(
    this: *mut PyObject,
    arguments: *const *mut PyObject,
    count: Py_ssize_t,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: CPython calls a method on an attached thread, with `count` live arguments, and only
    // after its descriptor has seen that `this` is a `Ticket`.
    unsafe {
        let py = Python::assume_attached();
        if let (1 | 2, true, Some(installed)) = (count, keywords.is_null(), INSTALLED.get())
            && let Some(place) = installed.sinks.iter().position(|sink| sink.as_ptr() == *arguments)
        {
            let ticket = Borrowed::from_ptr(py, this).cast_unchecked::<Ticket>();
            let ticket = &ticket.get().inner;
            let passes = |name| ticket.gate().raw().passes(ticket.raw(), Sink::ALL[place], name);
            let passes = match count {
                1 => passes(None),
                _ => utf8(Borrowed::from_ptr(py, *arguments.add(1)))
                    .is_some_and(|name| passes(Some(name))),
            };
            if passes {
                return py.None().into_ptr();
            }
        }
        // `Python::attach` would abort the process if this is a finalizer's call during shutdown.
        match full_function(&Borrowed::from_ptr(py, this)).map_err(|error| error.restore(py)) {
            Ok(full) => full(this, arguments, count, keywords),
            Err(()) => std::ptr::null_mut(),
        }
    }
}

/// The limited API shows a method's function only once it is bound to an object.
fn full_function(ticket: &Bound<PyAny>) -> PyResult<PyCFunctionFastWithKeywords> {
    let unusable = || PySystemError::new_err("Ticket.check has an unexpected calling convention");
    let installed = INSTALLED.get().ok_or_else(unusable)?;
    if let Some(function) = installed.full_function.get() {
        return Ok(*function);
    }
    let bound = installed.full_method.bind(ticket.py()).getattr("__get__")?.call_out((ticket,))?;
    // SAFETY: both calls fail cleanly on anything but a built-in method, and the flags say which
    // type its function really has.
    let function = unsafe {
        let fits = ffi::PyCFunction_GetFlags(bound.as_ptr()) == CONVENTION;
        let function =
            ffi::PyCFunction_GetFunction(bound.as_ptr()).filter(|_| fits).ok_or_else(unusable)?;
        std::mem::transmute::<ffi::PyCFunction, PyCFunctionFastWithKeywords>(function)
    };
    Ok(*installed.full_function.get_or_init(|| function))
}
