//! Whose figures a run on a GPU relies on: the profile that the user gave, the built-in one on the GPU that it
//! describes, or else only what the device reports.

use super::cuda::Card;
use super::starts::Delays;
use crate::model::Profile;

pub struct Fitted {
    /// For the simulation that chooses how to time the run.
    pub profile: Profile,
    pub delays: Delays,
    /// What the run tells its user of this.
    pub description: String,
}

/// `cards` are those that the run uses. There is at least one.
pub fn fit(given: Option<&Profile>, cards: &[Card]) -> Fitted {
    let profile = given.unwrap_or_else(|| Profile::h100());
    let (name, stranger) = (&profile.name, cards.iter().find(|card| card.name != profile.name));
    let whole = |description| Fitted { profile: profile.clone(), delays: Delays::of(profile), description };
    match (given, stranger) {
        (Some(_), None) => whole(format!("from --profile, for {name}")),
        (Some(_), Some(card)) => whole(format!("from --profile, for {name}, although this GPU is {}", card.name)),
        (None, None) => whole(format!("built in, for {name}")),
        (None, Some(card)) => Fitted {
            profile: card.with_speeds_of(profile),
            delays: Delays::default(),
            description: format!(
                "none for {}, so no delay is assumed. Its reported sizes and an H100's speeds served only to choose \
                 the timing. `cuwhy calibrate` makes one",
                card.name
            ),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Bytes, Nanos};

    fn card(name: &str) -> [Card; 1] {
        [Card {
            name: name.into(),
            capability: (7, 5),
            memory: Bytes::mib(16_000),
            multiprocessors: 40,
            threads_per_multiprocessor: 1024,
            blocks_per_multiprocessor: 16,
            registers_per_multiprocessor: 65_536,
            shared_per_multiprocessor: Bytes(64 << 10),
            pageable_access: false,
        }]
    }

    #[test]
    fn the_built_in_delays_serve_only_the_gpu_that_they_are_from() {
        let own = fit(None, &card(&Profile::h100().name));
        assert_eq!(
            (own.delays, &*own.description),
            (Delays::of(Profile::h100()), "built in, for NVIDIA H100 80GB HBM3")
        );
        let other = fit(None, &card("Tesla T4"));
        assert_eq!((other.delays, other.profile.multiprocessors), (Delays::default(), 40));
        assert_eq!(other.profile.shared_per_multiprocessor, Some(Bytes(64 << 10)));
        assert!(other.description.starts_with("none for Tesla T4"));
    }

    #[test]
    fn a_given_profile_gives_the_delays_and_a_mismatch_is_said() {
        let mut profile = Profile { name: "Tesla T4".into(), ..Profile::h100().clone() };
        profile.latencies.handover = Nanos::micros(9);
        let fitted = fit(Some(&profile), &card("Tesla T4"));
        assert_eq!((fitted.delays, &*fitted.description), (Delays::of(&profile), "from --profile, for Tesla T4"));
        assert_ne!(fitted.delays, Delays::of(Profile::h100()));
        assert!(fit(Some(&profile), &card("NVIDIA L4")).description.ends_with("although this GPU is NVIDIA L4"));
    }
}
