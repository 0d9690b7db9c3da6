//! `gate.status()`. Its tickets can be many, so they become dicts directly, and not through JSON.

use std::mem::take;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyList, PyString};
use workticket_host::{Code, TicketStatus};

use crate::convert::plain;
use crate::errors::OrRaise;
use crate::gate::Gate;

/// Other threads run between batches of this many, for one of them may be making a stop.
const TICKETS_AT_ONCE: usize = 2048;

#[pymethods]
impl Gate {
    /// The mode, stops, live tickets, balances, pending approvals, counts and the record's health.
    fn status<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let mut status = py.detach(|| self.inner.status()).or_raise(py)?;
        let (tickets, dicts) = (take(&mut status.tickets), PyList::empty(py));
        let mut units: Vec<_> = self.inner.units().iter().collect();
        units.sort_unstable();
        let units: Vec<_> = units.into_iter().map(|unit| PyString::new(py, unit)).collect();
        let mut rest = tickets.iter();
        while rest.len() > 0 {
            let batch: Vec<_> = py.detach(|| rest.by_ref().take(TICKETS_AT_ONCE).collect());
            batch.into_iter().try_for_each(|ticket| dicts.append(to_dict(py, ticket, &units)?))?;
        }
        let status = plain(py, &status)?;
        status.set_item("tickets", dicts)?;
        Ok(status)
    }
}

/// `units` are sorted, as a ticket's amounts are.
fn to_dict<'py>(
    py: Python<'py>,
    ticket: TicketStatus,
    units: &[Bound<'py, PyString>],
) -> PyResult<Bound<'py, PyDict>> {
    let spent = units.iter().zip(ticket.spent.into_values()).into_py_dict(py)?;
    let remaining = units.iter().zip(ticket.remaining.into_values()).into_py_dict(py)?;
    let dict = PyDict::new(py);
    dict.set_item(intern!(py, "id"), ticket.id)?;
    dict.set_item(intern!(py, "parent"), ticket.parent)?;
    dict.set_item(intern!(py, "principal"), ticket.principal)?;
    dict.set_item(intern!(py, "kind"), ticket.kind)?;
    dict.set_item(intern!(py, "origin"), ticket.origin.name())?;
    dict.set_item(intern!(py, "work_item"), ticket.work_item)?;
    dict.set_item(intern!(py, "account"), ticket.account)?;
    dict.set_item(intern!(py, "scope"), ticket.scope)?;
    dict.set_item(intern!(py, "expires_at"), ticket.expires_at)?;
    dict.set_item(intern!(py, "spent"), spent)?;
    dict.set_item(intern!(py, "remaining"), remaining)?;
    dict.set_item(intern!(py, "would_deny"), ticket.would_deny.map(Code::name))?;
    Ok(dict)
}
