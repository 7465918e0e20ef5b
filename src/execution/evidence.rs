//! How sure a fact is. What is unknown has no evidence: it is `None`, or time that nothing accounts for.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub enum Evidence {
    /// The trace's records say so.
    #[default]
    #[serde(rename = "seen")]
    Stated,
    /// The timings fit, but the trace lacks the records that would prove it.
    #[serde(rename = "likely")]
    Inferred,
}

impl Evidence {
    /// What follows from two facts is no surer than either.
    pub fn and(self, other: Self) -> Self {
        self.max(other)
    }

    pub fn stated_if(is_stated: bool) -> Self {
        if is_stated { Self::Stated } else { Self::Inferred }
    }
}
