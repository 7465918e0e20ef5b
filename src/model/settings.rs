//! CUDA's settings, and how its driver reads them. The injection library compiles this file too, so it uses only std.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Settings {
    /// `CUDA_LAUNCH_BLOCKING`.
    pub launch_blocking: bool,
    /// `CUDA_DEVICE_MAX_CONNECTIONS`, where it replaces the profile's number of hardware queues.
    pub hardware_queues: Option<u32>,
}

impl Settings {
    pub const LAUNCH_BLOCKING: &str = "CUDA_LAUNCH_BLOCKING";
    pub const MAX_CONNECTIONS: &str = "CUDA_DEVICE_MAX_CONNECTIONS";
    pub const MODULE_LOADING: &str = "CUDA_MODULE_LOADING";
    pub const MOST_HARDWARE_QUEUES: u32 = 32;

    /// From environment variables, by which plans and traces keep their settings.
    pub fn of(variables: &BTreeMap<String, String>) -> Self {
        let queues = variables.get(Self::MAX_CONNECTIONS).and_then(|value| leading_number(value));
        Self {
            launch_blocking: variables.get(Self::LAUNCH_BLOCKING).is_some_and(|value| Self::blocks_launches(value)),
            hardware_queues: queues.map(|count| count.clamp(1, Self::MOST_HARDWARE_QUEUES)),
        }
    }

    /// Whether this value of `CUDA_LAUNCH_BLOCKING` switches it on. As measured on driver 580, only the number 1 does.
    pub fn blocks_launches(value: &str) -> bool {
        leading_number(value) == Some(1)
    }
}

/// As C's `atoi` reads one that isn't negative.
fn leading_number(text: &str) -> Option<u32> {
    let text = text.trim_ascii_start();
    text.strip_prefix('+').unwrap_or(text).split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launches_block_for_the_values_that_the_driver_honours() {
        assert!(["1", "01", " 1", "1x"].into_iter().all(Settings::blocks_launches));
        assert!(!["2", "10", "true", "-1", "0", ""].into_iter().any(Settings::blocks_launches));
    }
}
