//! Python's values as the host layer's, and back.

use std::convert::Infallible;
use std::time::Duration;

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyInt, PyList, PyMapping, PyString};
use smallvec::SmallVec;
use workticket_host::{Limit, Sink, nearest};

pub(crate) type Few<T> = SmallVec<[T; 4]>;

/// An argument that may be omitted, which is not the same as passing `None`.
#[derive(Clone, Copy)]
pub(crate) struct Arg<'a, 'py>(pub(crate) Option<Borrowed<'a, 'py, PyAny>>);

pub(crate) const OMITTED: Arg = Arg(None);

impl<'a, 'py> FromPyObject<'a, 'py> for Arg<'a, 'py> {
    type Error = Infallible;

    #[inline]
    fn extract(value: Borrowed<'a, 'py, PyAny>) -> Result<Self, Infallible> {
        Ok(Self(Some(value)))
    }
}

impl<'a, 'py> Arg<'a, 'py> {
    /// A name, for which `None` is a bug: a missing value must not pass for "any" or "all".
    #[inline]
    pub(crate) fn name(self, what: &str) -> PyResult<Option<&'a str>> {
        self.0.map(|value| text(value, what)).transpose()
    }

    /// For arguments where `None` means omitted.
    #[inline]
    pub(crate) fn or_none(self) -> Self {
        Self(self.0.filter(|value| !value.is_none()))
    }
}

#[inline]
pub(crate) fn text<'a>(value: Borrowed<'a, '_, PyAny>, what: &str) -> PyResult<&'a str> {
    value.extract::<&str>().map_err(|error| match value.is_instance_of::<PyString>() {
        true => error,
        false => wrong_type(&value, what, "a str"),
    })
}

#[cold]
pub(crate) fn wrong_type(value: &Bound<PyAny>, what: &str, expected: &str) -> PyErr {
    match value.get_type().name() {
        _ if value.is_none() => {
            PyTypeError::new_err(format!("{what} must be {expected}, not None"))
        }
        Ok(found) => PyTypeError::new_err(format!("{what} must be {expected}, not {found}")),
        Err(error) => error,
    }
}

#[cold]
pub(crate) fn unknown<'a>(
    what: &str,
    word: &str,
    valid: impl IntoIterator<Item = &'a str>,
) -> PyErr {
    PyValueError::new_err(format!("unknown {what} {word:?}; {}", nearest(word, valid)))
}

#[inline]
pub(crate) fn sink(value: Borrowed<PyAny>) -> PyResult<Sink> {
    let word = text(value, "sink")?;
    Sink::from_name(word)
        .ok_or_else(|| unknown("sink", word, Sink::ALL.iter().map(|sink| sink.name())))
}

pub(crate) fn duration(value: &Bound<PyAny>, what: &str) -> PyResult<Duration> {
    let seconds = value.extract::<f64>().ok().filter(|_| !value.is_instance_of::<PyBool>());
    match seconds.ok_or_else(|| wrong_type(value, what, "a number of seconds"))? {
        seconds if seconds >= 0.0 => {
            Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        seconds => Err(PyValueError::new_err(format!("{what} cannot be {seconds} seconds"))),
    }
}

/// A list of names. It holds the objects, so that their text can be borrowed.
#[derive(Default)]
pub(crate) struct Names<'py>(Few<Bound<'py, PyAny>>);

impl<'py> Names<'py> {
    pub(crate) fn new(value: &Bound<'py, PyAny>, what: &str) -> PyResult<Self> {
        if let Ok(list) = value.cast_exact::<PyList>() {
            return Ok(Self(list.iter().collect()));
        }
        // A string would iterate as its letters, and a dict as its keys whatever their values.
        let is_list = !value.is_instance_of::<PyString>() && !value.is_instance_of::<PyDict>();
        let items = value.try_iter().ok().filter(|_| is_list);
        items
            .ok_or_else(|| wrong_type(value, what, "a list of names"))?
            .collect::<PyResult<_>>()
            .map(Self)
    }

    #[inline]
    pub(crate) fn from_arg(arg: Arg<'_, 'py>, what: &str) -> PyResult<Option<Self>> {
        arg.0.map(|value| Self::new(&value, what)).transpose()
    }

    pub(crate) fn texts(&self) -> PyResult<Few<&str>> {
        self.0.iter().map(|name| text(name.as_borrowed(), "each name in a list")).collect()
    }
}

/// An amount or a limit for each of some units.
pub(crate) struct ByUnit<'py, T>(Few<(Bound<'py, PyAny>, T)>);

pub(crate) trait Quantity: Copy {
    fn from_python(value: &Bound<PyAny>) -> PyResult<Self>;
}

impl Quantity for u64 {
    #[inline]
    fn from_python(value: &Bound<PyAny>) -> PyResult<Self> {
        if !value.is_exact_instance_of::<PyInt>()
            && (value.is_instance_of::<PyBool>() || !value.hasattr("__index__")?)
        {
            return Err(wrong_type(value, "an amount", "an int"));
        }
        value
            .extract()
            .map_err(|_| PyOverflowError::new_err("an amount must be from 0 to 2**64 - 1"))
    }
}

impl Quantity for Limit {
    #[inline]
    fn from_python(value: &Bound<PyAny>) -> PyResult<Self> {
        if value.is_none() { Ok(Self::UNLIMITED) } else { u64::from_python(value).map(Self::of) }
    }
}

impl<'py, T: Quantity> ByUnit<'py, T> {
    #[inline]
    pub(crate) fn new(arg: Arg<'_, 'py>, what: &str) -> PyResult<Self> {
        let mut pairs = Few::new();
        let Some(value) = arg.0 else { return Ok(Self(pairs)) };
        match value.cast_exact::<PyDict>() {
            // Fetching no more than there are spares a last call that finds nothing.
            Ok(dict) => {
                for (unit, amount) in dict.iter().take(dict.len()) {
                    pairs.push((unit, T::from_python(&amount)?));
                }
            }
            Err(_) => Self::from_mapping(&value, what, &mut pairs)?,
        }
        Ok(Self(pairs))
    }

    #[cold]
    fn from_mapping(
        value: &Bound<'py, PyAny>,
        what: &str,
        pairs: &mut Few<(Bound<'py, PyAny>, T)>,
    ) -> PyResult<()> {
        let mapping = value
            .cast::<PyMapping>()
            .map_err(|_| wrong_type(value, what, "a dict of amounts by unit"))?;
        for item in mapping.items()? {
            let (unit, amount) = item.extract()?;
            pairs.push((unit, T::from_python(&amount)?));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn pairs(&self) -> PyResult<Few<(&str, T)>> {
        let mut pairs = Few::new();
        for (unit, amount) in &self.0 {
            pairs.push((text(unit.as_borrowed(), "a unit")?, *amount));
        }
        Ok(pairs)
    }
}

/// A dict of every unit.
pub(crate) fn by_unit<'py, T: IntoPyObject<'py>>(
    py: Python<'py>,
    units: &[String],
    values: impl IntoIterator<Item = T>,
) -> PyResult<Bound<'py, PyDict>> {
    pyo3::types::IntoPyDict::into_py_dict(units.iter().zip(values), py)
}

/// Plain dicts and lists.
pub(crate) fn plain<'py>(
    py: Python<'py>,
    value: &impl serde::Serialize,
) -> PyResult<Bound<'py, PyAny>> {
    static LOADS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let json =
        serde_json::to_string(value).map_err(|error| PyValueError::new_err(error.to_string()))?;
    LOADS.import(py, "json", "loads")?.call1((json,))
}

/// A function or a class of the package's Python half, looked up once.
macro_rules! from_package {
    ($py:expr, $module:literal, $name:literal) => {{
        static FOUND: pyo3::sync::PyOnceLock<pyo3::Py<pyo3::PyAny>> = pyo3::sync::PyOnceLock::new();
        FOUND.import($py, concat!("workticket.", $module), $name)
    }};
}
pub(crate) use from_package;
