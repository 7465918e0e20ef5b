//! Which call captured each node of a graph. Instantiating a graph clones its nodes, and the clones are what run.

use std::cell::Cell;

use super::layout::nvidia::*;
use super::recorder::Recorder;
use super::tracer::Tracer;
use super::wire::Record;
use crate::trace::Effect;

/// In CUPTI's domain of resources.
pub const CALLBACKS: [u32; 2] = [CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED];

thread_local! {
    // A runtime call enters the driver under the same id, and is noted only once.
    static LAST_CALL: Cell<u32> = const { Cell::new(0) };
}

#[derive(Debug, Clone, Copy)]
pub enum GraphCall {
    BeginCapture,
    EndCapture,
    Update,
}

impl GraphCall {
    pub fn of(effect: Effect, stem: &str) -> Option<Self> {
        match effect {
            Effect::BeginCapture => Some(Self::BeginCapture),
            Effect::EndCapture => Some(Self::EndCapture),
            _ => (stem == "GraphExecUpdate").then_some(Self::Update),
        }
    }

    /// # Safety
    /// The call is returning, and these are its parameters.
    pub unsafe fn note(
        self,
        recorder: &Recorder,
        tracer: &Tracer,
        correlation: u32,
        parameters: *const u8,
        succeeded: bool,
    ) {
        if LAST_CALL.replace(correlation) == correlation {
            return;
        }
        match self {
            Self::BeginCapture => tracer.sites.pytorch.want(|wishes| wishes.captures += usize::from(succeeded)),
            // A capture that has failed ends too.
            Self::EndCapture => tracer.sites.pytorch.want(|wishes| wishes.captures = wishes.captures.saturating_sub(1)),
            Self::Update if succeeded => {
                let mut graph = 0;
                if let Some(get_id) = tracer.cupti.get_graph_id {
                    // SAFETY: the caller's promise, and the call's success shows that the handle is good.
                    unsafe { get_id(cuGraphExecUpdate_params::hGraphExec.read(parameters), &mut graph) };
                }
                recorder.note_name(Record::GraphUpdated { graph, correlation });
            }
            Self::Update => {}
        }
    }
}

/// Runs even while nothing is recorded, since graphs are mostly made before a late start.
///
/// # Safety
/// `data` points to the `CUpti_ResourceData` of the callback `id`.
pub unsafe fn note_node(recorder: &Recorder, tracer: &Tracer, id: u32, data: *const u8) -> Option<()> {
    (CALLBACKS.contains(&id) && !data.is_null() && !recorder.capture.is_full()).then_some(())?;
    // SAFETY: the caller's promise; these two callbacks describe a graph, whose nodes are alive.
    let id_of = |handle: super::layout::Field<*const u8>| unsafe {
        let graph = Some(CUpti_ResourceData::resourceDescriptor.read(data)).filter(|graph| !graph.is_null())?;
        let mut id = 0;
        ((tracer.cupti.get_node_id)(handle.read(graph), &mut id) == CUPTI_SUCCESS).then_some(id)
    };
    let record = if id == CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED {
        Record::NodeCloned { node: id_of(CUpti_GraphData::node)?, original: id_of(CUpti_GraphData::originalNode)? }
    } else {
        // A node that is added by hand counts under the line that launches its graph.
        tracer.sites.pytorch.is_capturing().then_some(())?;
        Record::NodeCaptured { node: id_of(CUpti_GraphData::node)?, stack: tracer.sites.here(recorder, true)? }
    };
    recorder.note_name(record);
    Some(())
}
