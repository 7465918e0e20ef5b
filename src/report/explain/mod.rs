//! `cuwhy explain`, as text and as JSON, and the words for an explanation wherever it is shown.

mod causes;
mod json;
mod places;
mod ranks;
mod remedies;
mod story;
mod tables;
mod text;
mod verdict;

pub(crate) use self::places::step_name;
pub(crate) use self::ranks::rank_name;
pub use causes::assumption;
pub use json::write_json;
pub use remedies::remedy;
pub use story::why;
pub use text::{check_in_words, write_brief, write_text};
pub use verdict::{at_least, basis, headline, saving_in_words};

use crate::trace::Nanos;

/// What is asked for beyond the usual.
#[derive(Debug, Clone, Default)]
pub struct Extras {
    /// The predicted wall time with some kernels' durations scaled.
    pub scaled_wall: Option<Nanos>,
    /// Leave nothing out, and list the blocked calls and each step.
    pub details: bool,
}
