//! What is learned on the calling thread: sites, which stream or event a call concerns, and `cudaProfilerStart`.
//!
//! CUPTI has activity records for syncs and events too. But those for syncs hook every driver call, which more than
//! doubles the cost to PyTorch; and in 12.8 and 12.9 those for events always take device timestamps, which can make
//! streams wait for each other.

use std::cell::Cell;

use super::calls::{Call, Subject};
use super::layout::nvidia::{
    CUPTI_API_ENTER, CUPTI_CB_DOMAIN_RESOURCE, CUpti_CallbackData, cudaMemcpy_v3020_params, cudaMemcpyDeviceToDevice,
};
use super::recorder::Recorder;
use super::tracer::Tracer;
use super::wire::Record;
use super::{graphs, lock, own_cost, with_recorder};

thread_local! {
    // A runtime call enters the driver under the same id, and is noted only once.
    static LAST_SITED_CALL: Cell<u32> = const { Cell::new(0) };
    static LAST_ORDERING_CALL: Cell<u32> = const { Cell::new(0) };
}

/// A call that is in progress on this thread. Its pointers are good until the callback returns.
struct CallbackData {
    parameters: *const u8,
    /// Set only as the call returns.
    result: *const u32,
    context: *const u8,
    context_id: u32,
    correlation: u32,
}

/// # Safety
/// In the two API domains, `data` points to a `CUpti_CallbackData`, and in that of resources to a `CUpti_ResourceData`.
pub unsafe extern "C" fn on_call(_user: usize, domain: u32, id: u32, data: *const u8) {
    with_recorder(|recorder| {
        use CUpti_CallbackData::*;
        let tracer = recorder.tracer()?;
        if domain == CUPTI_CB_DOMAIN_RESOURCE {
            // SAFETY: the caller's promise.
            return unsafe { graphs::note_node(recorder, tracer, id, data) };
        }
        let call = tracer.calls.get(domain, id).filter(|_| !data.is_null())?;
        // SAFETY: the caller's promise; only those domains have calls.
        let (entering, data) = unsafe {
            let read = CallbackData {
                parameters: functionParams.read(data),
                result: functionReturnValue.read(data).cast(),
                context: context.read(data),
                context_id: contextUid.read(data),
                correlation: correlationId.read(data),
            };
            (callbackSite.read(data) == CUPTI_API_ENTER, read)
        };
        if let Some(wanted) = call.switches_to.filter(|&wanted| wanted != entering) {
            recorder.request(wanted);
        }
        if let Some(graph_call) = call.graph.filter(|_| !entering) {
            // SAFETY: the call is returning an error code, and these are its parameters.
            unsafe { graph_call.note(recorder, tracer, data.correlation, data.parameters, *data.result == 0) };
        }
        note_memory(recorder, tracer, call, &data, entering);
        if !recorder.is_recording() {
            return None;
        }
        if let Some(launcher) = call.host_function.filter(|_| entering) {
            // SAFETY: that is the call that is being entered.
            unsafe { launcher.swap(tracer, data.parameters, data.context, data.correlation) };
        }
        if entering { note_caller(recorder, tracer, call, &data) } else { note_ordering(recorder, tracer, call, &data) }
    });
}

fn note_caller(recorder: &Recorder, tracer: &Tracer, call: &Call, data: &CallbackData) -> Option<()> {
    if !call.has_site || LAST_SITED_CALL.replace(data.correlation) == data.correlation {
        return None;
    }
    // SAFETY: `names_direction` says that the call has these parameters.
    let direction = call.names_direction.then(|| unsafe { cudaMemcpy_v3020_params::kind.read(data.parameters) });
    let stack = tracer.sites.here(recorder, call.can_block && direction != Some(cudaMemcpyDeviceToDevice))?;
    recorder.capture.note(|batch| {
        batch.push(Record::Caller { correlation: data.correlation, stack });
        own_cost::report().into_iter().for_each(|cost| batch.push(cost));
    });
    Some(())
}

/// Runs during a pause too.
fn note_memory(recorder: &Recorder, tracer: &Tracer, call: &Call, data: &CallbackData, entering: bool) {
    if call.makes_managed_memory && entering {
        tracer.watch_paging(recorder.is_recording());
    }
    if let Some(action) = call.virtual_memory.filter(|_| !entering) {
        let mut allocations = lock(&tracer.allocations);
        // SAFETY: the call returns an error code, and `action` says which call it is.
        let records = unsafe {
            (*data.result == 0).then(|| allocations.follow(action, data.parameters, data.correlation, tracer))
        };
        drop(allocations);
        recorder.capture.note(|batch| records.into_iter().flatten().for_each(|record| batch.push(record)));
    }
}

/// Runs as the call returns, when its success shows that the handles are good.
fn note_ordering(recorder: &Recorder, tracer: &Tracer, call: &Call, data: &CallbackData) -> Option<()> {
    let (ordering, correlation) = (call.ordering?, data.correlation);
    // SAFETY: the call returns an error code, and `Ordering` says where its handles are.
    let (context, stream, event) = unsafe {
        if *data.result != 0 || LAST_ORDERING_CALL.replace(correlation) == correlation {
            return None;
        }
        let (context, stream) = match ordering.subject {
            Subject::Unknown => (None, None),
            Subject::Stream(stream) => {
                (None, tracer.cupti.stream_id(data.context, stream.read(data.parameters), call.name.contains("_ptsz")))
            }
            Subject::Context(named) => match named.map(|context| context.read(data.parameters)) {
                Some(context) if !context.is_null() => (tracer.cupti.context_id(context), None),
                _ => (Some(data.context_id), None),
            },
        };
        let event = ordering.event.map_or(0, |event| event.read(data.parameters).addr() as u64);
        // A record is noted even with no stream, or a later wait would be tied to the event's record before it.
        (context.unwrap_or(0), stream.unwrap_or(0), event)
    };
    let record = if ordering.records {
        Record::EventRecorded { correlation, event, stream }
    } else {
        Record::Awaited { correlation, context, stream, event }
    };
    recorder.capture.note(|batch| batch.push(record));
    Some(())
}
