//! Everything around the steps: parameters, settings, devices, streams and expectations.

use std::collections::BTreeMap;

use super::values::Values;
use super::{Checked, Checker, MOST_DECLARED_BUFFERS, MOST_DEVICES, MOST_STREAMS};
use crate::model::{Call, Settings, Stream, StreamIndex};
use crate::scenario::located::Text;
use crate::scenario::source::suggestion;
use crate::scenario::syntax::{self, Expect, ModuleLoading, Scenario};
use crate::scenario::{Buffer, Claim, Expectation, Op, PlannedStream, Position, SourceFile};
use crate::trace::{DeviceId, Memory, StreamKind};

const LEGACY: &str = "default";
const PER_THREAD: &str = "per-thread";

/// The declared defaults, with `given` values in their place.
pub fn parameters(
    source: &SourceFile,
    scenario: &Scenario,
    given: &[(String, String)],
) -> Checked<BTreeMap<String, String>> {
    let mut values = Values::new(source, Vec::new());
    let mut parameters = BTreeMap::new();
    for (name, default) in &scenario.params.0 {
        values.step = values.position(name);
        if parameters.insert(values.text(name)?.into_owned(), values.text(default)?.into_owned()).is_some() {
            return Err(values.error(name, "this parameter is declared twice"));
        }
    }
    for (name, value) in given {
        let Some(slot) = parameters.get_mut(name) else {
            let help = suggestion(name, parameters.keys().map(String::as_str));
            let help = help.unwrap_or_else(|| "this scenario declares no `params`".into());
            return Err(source.error(values.step, format!("unknown parameter \"{name}\" in `--set`"), Some(help)));
        };
        slot.clone_from(value);
    }
    Ok(parameters)
}

impl<'a> Checker<'a> {
    pub(super) fn declare(&mut self, scenario: &'a Scenario<'a>) -> Checked<()> {
        self.use_device(DeviceId(0), Position::default())?;
        self.settings(&scenario.settings)?;
        scenario.streams.0.iter().try_for_each(|(name, stream)| self.declare_streams(name, stream))?;
        scenario.buffers.0.iter().try_for_each(|(name, buffer)| self.declare_buffers(name, buffer))
    }

    fn settings(&mut self, settings: &'a syntax::Settings<'a>) -> Checked<()> {
        let source = self.values.source;
        let keyword = source.text().find("settings").map(|at| &source.text()[at..][.."settings".len()]);
        self.values.step = keyword.and_then(|keyword| source.position_of(keyword)).unwrap_or_default();
        let mut set = |name: &str, value: String| self.plan.settings.insert(name.to_owned(), value);
        if let Some(field) = &settings.launch_blocking {
            set(Settings::LAUNCH_BLOCKING, u8::from(self.values.parsed::<bool>(field, "true or false")?).to_string());
        }
        if let Some(field) = &settings.max_connections {
            set(
                Settings::MAX_CONNECTIONS,
                self.values.whole(field, "max_connections", 1..=Settings::MOST_HARDWARE_QUEUES)?.to_string(),
            );
        }
        match settings.module_loading {
            Some(ModuleLoading::Lazy) => set(Settings::MODULE_LOADING, "LAZY".into()),
            Some(ModuleLoading::Eager) => set(Settings::MODULE_LOADING, "EAGER".into()),
            None => None,
        };
        Ok(())
    }

    pub(super) fn device(&mut self, field: Option<&'a Text<'a>>) -> Checked<DeviceId> {
        let device =
            DeviceId(self.values.or(field, 0, |values, field| values.whole(field, "device", 0..=MOST_DEVICES - 1))?);
        self.use_device(device, self.values.step)?;
        Ok(device)
    }

    fn use_device(&mut self, device: DeviceId, position: Position) -> Checked<()> {
        for new in self.plan.devices.len() as u32..=device.0 {
            self.plan.devices.push(position);
            let legacy = self.add_stream(LEGACY.into(), DeviceId(new), StreamKind::Legacy, 0)?;
            self.legacy_streams.push(legacy);
        }
        Ok(())
    }

    fn add_stream(&mut self, name: String, device: DeviceId, kind: StreamKind, priority: i32) -> Checked<StreamIndex> {
        if self.plan.streams.len() > MOST_STREAMS {
            return Err(self.values.step_error(format!("a scenario may have at most {MOST_STREAMS} streams")));
        }
        self.plan.streams.push(PlannedStream { name, spec: Stream { device, kind, priority } });
        Ok(StreamIndex(self.plan.streams.len() as u32 - 1))
    }

    /// The name itself, or with a count, that many names numbered from 0.
    fn numbered(&mut self, name: &'a Text<'a>, count: Option<&'a Text<'a>>, most: usize) -> Checked<Vec<String>> {
        let name = self.values.text(name)?;
        Ok(match count {
            Some(count) => (0..self.values.whole(count, "count", 1..=most)?).map(|n| format!("{name}{n}")).collect(),
            None => vec![name.into_owned()],
        })
    }

    fn declare_streams(&mut self, key: &'a Text<'a>, stream: &'a syntax::Stream<'a>) -> Checked<()> {
        self.values.step = self.values.position(key);
        let (kind, priority, device, count) = match stream {
            syntax::Stream::Blocking => (syntax::StreamKind::Blocking, &None, &None, &None),
            syntax::Stream::NonBlocking => (syntax::StreamKind::NonBlocking, &None, &None, &None),
            syntax::Stream::Detailed { kind, priority, device, count } => (*kind, priority, device, count),
        };
        let kind = match kind {
            syntax::StreamKind::Blocking => StreamKind::Blocking,
            syntax::StreamKind::NonBlocking => StreamKind::NonBlocking,
        };
        let priority = self.values.or(priority.as_ref(), 0, |values, field| values.whole(field, "priority", -5..=0))?;
        let device = self.device(device.as_ref())?;
        for name in self.numbered(key, count.as_ref(), MOST_STREAMS)? {
            if [LEGACY, PER_THREAD].contains(&name.as_str()) {
                return Err(self.values.error(key, format!("the stream \"{name}\" always exists; leave it out here")));
            }
            let stream = self.add_stream(name.clone(), device, kind, priority)?;
            if self.streams.insert(name.clone(), stream).is_some() {
                return Err(self.values.error(key, format!("the stream \"{name}\" is declared twice")));
            }
        }
        Ok(())
    }

    /// A field that is left out means the legacy stream of the thread's device.
    pub(super) fn stream(&mut self, field: Option<&'a Text<'a>>) -> Checked<StreamIndex> {
        let device = self.current().device;
        let Some(field) = field else { return Ok(self.legacy_streams[device.0 as usize]) };
        match &*self.values.text(field)? {
            LEGACY => self.stream(None),
            PER_THREAD => {
                if !self.current().own_streams.contains_key(&device) {
                    let name = format!("{PER_THREAD} ({})", self.current().name);
                    let stream = self.add_stream(name, device, StreamKind::PerThread, 0)?;
                    self.current().own_streams.insert(device, stream);
                }
                Ok(self.current().own_streams[&device])
            }
            name => self.streams.get(name).copied().ok_or_else(|| {
                let known = self.streams.keys().map(String::as_str).chain([LEGACY, PER_THREAD]);
                self.values.unknown(field, "stream", name, known)
            }),
        }
    }

    fn declare_buffers(&mut self, key: &'a Text<'a>, buffer: &'a syntax::Buffer<'a>) -> Checked<()> {
        self.values.step = self.values.position(key);
        let (memory, size, fill, device, count) = match buffer {
            syntax::Buffer::Pageable(size) => (syntax::Memory::Pageable, size, &None, &None, &None),
            syntax::Buffer::Pinned(size) => (syntax::Memory::Pinned, size, &None, &None, &None),
            syntax::Buffer::Device(size) => (syntax::Memory::Device, size, &None, &None, &None),
            syntax::Buffer::Detailed { memory, size, fill, device, count } => (*memory, size, fill, device, count),
        };
        let memory = match memory {
            syntax::Memory::Pageable => Memory::Pageable,
            syntax::Memory::Pinned => Memory::Pinned,
            syntax::Memory::Device => Memory::Device,
        };
        let (size, device) = (self.values.size(size)?, self.device(device.as_ref())?);
        let fill = Some(self.values.or(fill.as_ref(), 0.0, Values::element)?);
        for name in self.numbered(key, count.as_ref(), MOST_DECLARED_BUFFERS)? {
            if self.plan.buffers.len() == MOST_DECLARED_BUFFERS {
                return Err(self.values.error(key, format!("at most {MOST_DECLARED_BUFFERS} buffers may be declared")));
            }
            self.add_buffer(Buffer { name, memory, size, device, fill, is_pooled: false, position: self.values.step })?;
        }
        Ok(())
    }

    pub(super) fn expectations(&mut self, scenario: &'a Scenario<'a>) -> Checked<()> {
        for expect in &scenario.expect {
            let position = self.values.source.position_of(expect.keyword).unwrap_or_default();
            self.values.step = position;
            let claim = self.claim(&expect.value)?;
            let text = match &claim {
                Claim::Overlap(first, second) => format!("{}(\"{first}\", \"{second}\")", expect.keyword),
                Claim::Blocks(name) | Claim::NonZero(name) | Claim::NotReady(name) | Claim::Hazard(name) => {
                    format!("{}(\"{name}\")", expect.keyword)
                }
            };
            let holds = matches!(
                expect.value,
                Expect::Blocks(_) | Expect::Overlap(..) | Expect::NonZero(_) | Expect::NotReady(_) | Expect::Hazard(_)
            );
            self.plan.expectations.push(Expectation { claim, holds, text, position });
        }
        Ok(())
    }

    fn claim(&mut self, expect: &'a Expect<'a>) -> Checked<Claim> {
        let has_work = |op: &Op| op.work_stream().is_some() || matches!(op, Op::Order(Call::GraphLaunch { .. }));
        let is_query = |op: &Op| matches!(op, Op::Order(Call::EventQuery { .. } | Call::StreamQuery { .. }));
        Ok(match expect {
            Expect::Blocks(name) | Expect::DoesNotBlock(name) => {
                Claim::Blocks(self.step_name(name, "a step", |_| true)?)
            }
            Expect::Hazard(name) | Expect::NoHazard(name) => Claim::Hazard(self.step_name(name, "a step", |_| true)?),
            Expect::Overlap(first, second) | Expect::NoOverlap(first, second) => {
                let is_work = |op: &Op| has_work(op) || matches!(op, Op::HostWork { .. });
                let what = "GPU work or `HostWork`";
                Claim::Overlap(self.step_name(first, what, is_work)?, self.step_name(second, what, is_work)?)
            }
            Expect::NonZero(name) | Expect::Zero(name) => {
                Claim::NonZero(self.step_name(name, "a `HostRead`", |op| matches!(op, Op::HostRead { .. }))?)
            }
            Expect::NotReady(name) | Expect::Ready(name) => Claim::NotReady(self.step_name(name, "a query", is_query)?),
        })
    }

    /// A name under which there is a step of the right sort, so that no expectation is true for want of one.
    fn step_name(&mut self, field: &'a Text<'a>, what: &str, fits: impl Fn(&Op) -> bool) -> Checked<String> {
        let name = self.values.text(field)?;
        if !self.plan.named.contains_key(&*name) {
            return Err(self.values.unknown(field, "step name", &name, self.plan.named.keys().map(String::as_str)));
        }
        if !self.plan.steps_named(&name).any(|step| fits(&self.plan.step(step).op)) {
            return Err(self.values.error(field, format!("this expectation needs {what}, and \"{name}\" has none")));
        }
        Ok(name.into_owned())
    }
}
