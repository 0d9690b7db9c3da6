//! `Hold`.

use pyo3::prelude::*;
use workticket_host as host;

use crate::convert::{Arg, OMITTED};
use crate::errors::OrRaise;
use crate::lists::ByUnit;
use crate::sinks::excuse;
use crate::ticket::Ticket;

/// Budget set aside for one call. Unless it is settled or released, it is charged as held.
#[pyclass(frozen, module = "workticket")]
pub(crate) struct Hold {
    /// `None` for a malformed call that shadow mode let through.
    inner: Option<host::Hold>,
    /// Keeps the ticket from closing under it.
    _ticket: Option<Py<Ticket>>,
}

impl Hold {
    #[inline]
    pub(crate) fn new(inner: Option<host::Hold>, ticket: Option<&Bound<Ticket>>) -> Self {
        Self { inner, _ticket: ticket.map(|ticket| ticket.clone().unbind()) }
    }
}

#[pymethods]
impl Hold {
    /// Charge the real amounts, once. A unit left out is charged as held.
    #[pyo3(signature = (amounts=OMITTED))]
    fn settle(&self, py: Python, amounts: Arg) -> PyResult<()> {
        let Some(hold) = &self.inner else { return Ok(()) };
        let convert = || Ok(hold.settle(ByUnit::new().read(amounts, "amounts")?));
        convert()
            .or_else(|error| excuse(hold.gate(), py, error).map(|()| hold.finish()))?
            .or_raise(py)
    }

    /// Give it back, because nothing was sent.
    fn release(&self, py: Python) -> PyResult<()> {
        self.inner.as_ref().map_or(Ok(()), host::Hold::release).or_raise(py)
    }

    fn __enter__(this: Bound<Self>) -> Bound<Self> {
        this
    }

    fn __exit__(
        &self,
        py: Python,
        _class: &Bound<PyAny>,
        _error: &Bound<PyAny>,
        _traceback: &Bound<PyAny>,
    ) -> PyResult<()> {
        self.inner.as_ref().map_or(Ok(()), host::Hold::finish).or_raise(py)
    }
}
