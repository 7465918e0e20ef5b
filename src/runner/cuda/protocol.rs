//! What the runner and its worker process say to each other: length-prefixed postcard frames on a socket.
//! Both ends are the same program, so the format needs no version.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::collector::{Closing, Record};
use crate::model::{Profile, Rates};
use crate::runner::PassKind;
use crate::runner::pass::Failure;
use crate::trace::{Bytes, DeviceInfo, Nanos, Timing};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The worker checks the scenario again, which is cheaper than sending an unrolled plan.
    Load {
        path: PathBuf,
        text: String,
        parameters: Vec<(String, String)>,
        timing: Timing,
        turns_are_known: bool,
    },
    Pass(PassKind),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The first thing that a worker says, unless it is `Absent` or `Failed`.
    Found(Hardware),
    /// There is no driver or no device.
    Absent(String),
    Failed(String),
    Loaded,
    Records(Vec<Record>),
    PassOver {
        host_wall: Nanos,
        closing: Option<Closing>,
        failure: Option<Failure>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hardware {
    /// The CUDA version that the driver supports: major, then minor.
    pub driver: (u32, u32),
    pub devices: Vec<Card>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    pub capability: (u32, u32),
    pub memory: Bytes,
    pub multiprocessors: u32,
    pub threads_per_multiprocessor: u32,
    pub blocks_per_multiprocessor: u32,
    pub registers_per_multiprocessor: u32,
    pub shared_per_multiprocessor: Bytes,
    pub pageable_access: bool,
}

impl Card {
    /// What the device reports of itself, and for the rest another profile's figures.
    pub fn with_speeds_of(&self, other: &Profile) -> Profile {
        let flops = other.rates.flops * f64::from(self.multiprocessors) / f64::from(other.multiprocessors);
        Profile {
            name: self.name.clone(),
            memory: self.memory,
            multiprocessors: self.multiprocessors,
            threads_per_multiprocessor: self.threads_per_multiprocessor,
            blocks_per_multiprocessor: self.blocks_per_multiprocessor,
            shared_per_multiprocessor: Some(self.shared_per_multiprocessor),
            pageable_access: self.pageable_access,
            // Devices before compute capability 8.0 reserve none.
            reserved_shared: if self.capability.0 >= 8 { other.reserved_shared } else { Bytes(0) },
            rates: Rates { flops: flops.round(), ..other.rates },
            ..other.clone()
        }
    }

    pub fn info(&self) -> DeviceInfo {
        DeviceInfo {
            name: self.name.clone(),
            multiprocessors: Some(self.multiprocessors),
            threads_per_multiprocessor: Some(self.threads_per_multiprocessor),
            blocks_per_multiprocessor: Some(self.blocks_per_multiprocessor),
            registers_per_multiprocessor: Some(self.registers_per_multiprocessor),
            shared_per_multiprocessor: Some(self.shared_per_multiprocessor),
            ..DeviceInfo::default()
        }
    }
}

pub fn send(mut socket: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    socket.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(mut socket: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_le_bytes(length) as usize];
    socket.read_exact(&mut frame)?;
    postcard::from_bytes(&frame).map_err(io::Error::other)
}
