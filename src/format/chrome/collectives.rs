//! The group, kind and size that PyTorch writes beside each of NCCL's kernels.

use super::description::{Description, Field};
use crate::trace::{Bytes, CallId, Collective, Group, Pattern};

/// A [`Collective`] without its call.
#[derive(Clone, Copy)]
pub struct Described(Group, Pattern, Option<Bytes>);

impl Described {
    pub fn of(description: &Description<'_>, own_rank: Option<u32>) -> Option<Self> {
        let (name, members) = (description.text(Field::GroupName), description.text(Field::GroupRanks));
        let size: u32 = description.number(Field::GroupSize).filter(|_| !name.is_empty() || !members.is_empty())?;
        let pattern = Pattern::of_name(&description.text(Field::CollectiveName));
        let pair =
            own_rank.zip(description.number(Field::ToRank)).or(description.number(Field::FromRank).zip(own_rank));
        let (size, pair) = match pattern {
            Pattern::PointToPoint if pair.is_some() => (2, pair),
            Pattern::PointToPoint if size > 2 => (0, None),
            _ => (size, None),
        };
        let [name, members] = [format!("{name} {pair:?}"), members.into()].map(|it| crc32fast::hash(it.as_bytes()));
        let bytes = description.number::<u64>(Field::Elements).zip(width(&description.text(Field::ElementType)));
        let bytes = bytes.and_then(|(count, width)| count.checked_mul(width)).map(Bytes);
        Some(Self(Group { id: u64::from(name) << 32 | u64::from(members), size }, pattern, bytes))
    }

    pub fn made_by(self, call: CallId) -> Collective {
        Collective { call, group: self.0, pattern: self.1, bytes: self.2 }
    }
}

fn width(element_type: &str) -> Option<u64> {
    Some(match element_type {
        "Double" | "Long" | "ComplexFloat" => 8,
        "Float" | "Int" => 4,
        "Half" | "BFloat16" | "Short" => 2,
        "Byte" | "Char" | "Bool" => 1,
        _ => element_type.starts_with("Float8").then_some(1)?,
    })
}
