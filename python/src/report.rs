//! The report on a store.

use std::ops::ControlFlow;
use std::path::PathBuf;

use pyo3::prelude::*;
use workticket_host::Error;
use workticket_host::report::Report;
use workticket_host::store::Reader;

use crate::convert::plain;
use crate::errors::OrRaise;
use crate::store::nanoseconds;

/// Return a store's report: its figures, and its page.
#[pyfunction]
pub(crate) fn read_report<'py>(
    py: Python<'py>,
    directory: PathBuf,
    since: Option<f64>,
    head: Option<&str>,
) -> PyResult<Option<(Bound<'py, PyAny>, String)>> {
    let head = head.map(str::parse).transpose().or_raise(py)?;
    let mut interruption = Ok(());
    let pause = || {
        interruption = Python::attach(|py| py.check_signals());
        if interruption.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let read = || Report::read(&Reader::open(directory)?, since.map(nanoseconds), head, pause);
    let report = py.detach(read).map_err(Error::from).or_raise(py)?;
    interruption?;
    report.map(|report| Ok((plain(py, &report)?, py.detach(|| report.html())))).transpose()
}
