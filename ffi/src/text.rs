//! Strings, coming and going. `what` names the argument in an error.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::ptr::{null, null_mut};

use smallvec::SmallVec;

use crate::pointers::{Out, cleared, is_null};
use crate::result::Failure;

/// Text that ends with a NUL.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct wt_text(*const c_char);

/// A list of names that ends with NULL. A NULL list is omitted, which is not the same as empty.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct wt_names(*const wt_text);

impl wt_text {
    pub(crate) const NULL: Self = Self(null());

    #[inline]
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    #[inline]
    fn bytes(&self) -> Option<&CStr> {
        // SAFETY: only those that came from C are read, and C keeps them until the call returns.
        (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    /// `None` if it is NULL or not ASCII. On a short name this is several times quicker than the
    /// full test for UTF-8.
    #[inline(always)]
    pub(crate) fn ascii(&self) -> Option<&str> {
        let bytes = self.bytes()?.to_bytes();
        // SAFETY: ASCII is UTF-8.
        bytes.is_ascii().then(|| unsafe { str::from_utf8_unchecked(bytes) })
    }

    #[inline]
    pub(crate) fn optional(&self, what: &str) -> Result<Option<&str>, Failure> {
        match self.ascii() {
            Some(text) => Ok(Some(text)),
            None => (self.bytes().map(CStr::to_str).transpose())
                .map_err(|error| Failure::argument(format_args!("{what}: {error}"))),
        }
    }

    #[inline]
    pub(crate) fn required(&self, what: &str) -> Result<&str, Failure> {
        self.optional(what)?.ok_or_else(|| is_null(what))
    }

    /// For a stop's reason, which must not keep the stop from happening.
    pub(crate) fn lossy(&self) -> Cow<'_, str> {
        self.bytes().unwrap_or_default().to_string_lossy()
    }
}

impl wt_names {
    #[inline]
    pub(crate) fn optional(&self, what: &str) -> Result<Option<SmallVec<[&str; 4]>>, Failure> {
        if self.0.is_null() { Ok(None) } else { self.read(what).map(Some) }
    }

    fn read(&self, what: &str) -> Result<SmallVec<[&str; 4]>, Failure> {
        // SAFETY: the list came from C, and is read no further than its NULL.
        let names = (0..).map(|place| unsafe { &*self.0.add(place) });
        names.map_while(|name| name.optional(what).transpose()).collect()
    }
}

/// Keeps the strings that a callback is shown, until it is dropped.
#[derive(Default)]
pub(crate) struct Lender {
    texts: Vec<CString>,
    lists: Vec<Vec<wt_text>>,
}

impl Lender {
    pub(crate) fn text(&mut self, text: Option<&str>) -> wt_text {
        text.map_or(wt_text::NULL, |text| wt_text(self.texts.push_mut(c_string(text)).as_ptr()))
    }

    pub(crate) fn names(&mut self, names: Option<&[&str]>) -> wt_names {
        let Some(names) = names else { return wt_names(null()) };
        let list = names.iter().map(|name| self.text(Some(name))).chain([wt_text::NULL]).collect();
        wt_names(self.lists.push_mut(list).as_ptr())
    }
}

/// A NUL, which a policy can put in a name, is spelled out.
pub(crate) fn c_string(text: impl AsRef<str>) -> CString {
    CString::new(text.as_ref().replace('\0', "\\0")).unwrap_or_default()
}

/// Where a string for the caller goes. It reads NULL until one is given.
pub(crate) struct StringOut<'a>(&'a mut *mut c_char);

impl<'a> StringOut<'a> {
    pub(crate) fn new(out: Out<'a, *mut c_char>, what: &str) -> Result<Self, Failure> {
        cleared(out, null_mut(), what).map(Self)
    }

    pub(crate) fn give(self, text: &str) {
        *self.0 = c_string(text).into_raw();
    }

    pub(crate) fn give_json(self, value: &impl serde::Serialize) {
        self.give(&serde_json::to_string(value).expect("every map has text for keys"));
    }
}

/// Frees a string that the library gave, unchanged in length. NULL does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn wt_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: it came from `StringOut::give`, and C gives it back once.
        drop(unsafe { CString::from_raw(string) });
    }
}
