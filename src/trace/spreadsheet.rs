//! Names for CSV files, which may be opened in a spreadsheet or printed in a terminal.

use std::borrow::Cow;

use super::{Kind, printable};

/// Printable text, after an apostrophe if a spreadsheet would take it for a formula. It still needs CSV's quoting.
pub fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { Cow::Owned(format!("'{text}")) } else { text }
}

impl Kind {
    /// The kind's name in CSV and JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Call => "api_call",
            Self::HostWork => "host_work",
            Self::Operator => "operator",
            Self::PythonFrame => "python_frame",
            Self::Range => "range",
            Self::Kernel => "kernel",
            Self::Copy => "memcpy",
            Self::Memset => "memset",
            Self::HostFunction => "host_function",
            Self::Sync => "sync",
            Self::Overhead => "overhead",
            Self::Unrecorded => "unrecorded",
            Self::Migration => "migration",
            Self::PageFault => "page_fault",
        }
    }
}
