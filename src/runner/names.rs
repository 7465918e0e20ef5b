//! What each step is called in a trace: the runtime's name that users know, and the driver call that really runs.

use serde_json::{Map, Value};

use crate::model::Call;
use crate::scenario::{Action, Blas, Code, CopyForm, Op, Plan};
use crate::trace::{Api, Direction, Kind, LabelId, Labels, LaunchShape, Memory, Mode, Shape, Transfer};

pub fn blas_name(routine: &Blas) -> &'static str {
    match routine {
        Blas::Saxpy { .. } => "cublasSaxpy",
        Blas::Sdot { .. } => "cublasSdot",
        Blas::Sgemm { .. } => "cublasSgemm",
    }
}

pub fn host_label(plan: &Plan, action: &Action, labels: &mut Labels) -> LabelId {
    let is_pinned = |buffer| plan.buffer(buffer).memory == Memory::Pinned;
    let (runtime, driver) = match action.op {
        Op::HostWork { .. } => return labels.add("host work", Kind::HostWork, Shape::None),
        Op::HostRead { .. } => return labels.add("host read", Kind::HostWork, Shape::None),
        Op::HostWrite { .. } => return labels.add("host write", Kind::HostWork, Shape::None),
        Op::Order(Call::Spawn { .. }) => return labels.add("start thread", Kind::HostWork, Shape::None),
        Op::Order(Call::Join { .. }) => return labels.add("join thread", Kind::Sync, Shape::None),
        Op::Blas { ref routine, .. } => {
            return labels.add(blas_name(routine), Kind::Call, Shape::Call { api: Api::Runtime, driver_call: None });
        }
        Op::Launch { .. } => ("cudaLaunchKernel", "cuLaunchKernel"),
        Op::HostFunction { .. } => ("cudaLaunchHostFunc", "cuLaunchHostFunc"),
        Op::Copy { form, mode, .. } => match (form, mode) {
            (CopyForm::Linear, Mode::Plain) => ("cudaMemcpy", "cuMemcpy"),
            (CopyForm::Linear, _) => ("cudaMemcpyAsync", "cuMemcpyAsync"),
            (CopyForm::Peer, Mode::Plain) => ("cudaMemcpyPeer", "cuMemcpyPeer"),
            (CopyForm::Peer, _) => ("cudaMemcpyPeerAsync", "cuMemcpyPeerAsync"),
            (CopyForm::TwoD, Mode::Plain) => ("cudaMemcpy2D", "cuMemcpy2DUnaligned"),
            (CopyForm::TwoD, _) => ("cudaMemcpy2DAsync", "cuMemcpy2DAsync"),
            (CopyForm::ThreeD, Mode::Plain) => ("cudaMemcpy3D", "cuMemcpy3D"),
            (CopyForm::ThreeD, _) => ("cudaMemcpy3DAsync", "cuMemcpy3DAsync"),
        },
        Op::Memset { mode: Mode::Plain, .. } => ("cudaMemset", "cuMemsetD8"),
        Op::Memset { .. } => ("cudaMemsetAsync", "cuMemsetD8Async"),
        Op::Capture { .. } => ("cudaGraphInstantiate", "cuStreamBeginCapture to cuGraphInstantiateWithFlags"),
        Op::Allocate { stream: Some(_), .. } => ("cudaMallocAsync", "cuMemAllocAsync"),
        Op::Allocate { buffer, .. } if is_pinned(buffer) => ("cudaMallocHost", "cuMemAllocHost"),
        Op::Allocate { .. } => ("cudaMalloc", "cuMemAlloc"),
        Op::Free { stream: Some(_), .. } => ("cudaFreeAsync", "cuMemFreeAsync"),
        Op::Free { buffer, .. } if is_pinned(buffer) => ("cudaFreeHost", "cuMemFreeHost"),
        Op::Free { .. } => ("cudaFree", "cuMemFree"),
        Op::Register { .. } => ("cudaHostRegister", "cuMemHostRegister"),
        Op::Unregister { .. } => ("cudaHostUnregister", "cuMemHostUnregister"),
        Op::SetDevice => ("cudaSetDevice", "cuCtxSetCurrent"),
        Op::EnablePeerAccess { .. } => ("cudaDeviceEnablePeerAccess", "cuCtxEnablePeerAccess"),
        Op::Order(Call::GraphLaunch { .. }) => ("cudaGraphLaunch", "cuGraphLaunch"),
        Op::Order(Call::EventRecord { .. }) => ("cudaEventRecord", "cuEventRecord"),
        Op::Order(Call::StreamWaitEvent { .. }) => ("cudaStreamWaitEvent", "cuStreamWaitEvent"),
        Op::Order(Call::EventSynchronize { .. }) => ("cudaEventSynchronize", "cuEventSynchronize"),
        Op::Order(Call::EventQuery { .. }) => ("cudaEventQuery", "cuEventQuery"),
        Op::Order(Call::StreamSynchronize { .. }) => ("cudaStreamSynchronize", "cuStreamSynchronize"),
        Op::Order(Call::StreamQuery { .. }) => ("cudaStreamQuery", "cuStreamQuery"),
        Op::Order(Call::DeviceSynchronize { .. }) => ("cudaDeviceSynchronize", "cuCtxSynchronize"),
        Op::Order(other) => unreachable!("{other:?} has a step of its own"),
    };
    let driver_call = Some(labels.intern_name(driver));
    labels.add(runtime, Kind::Call, Shape::Call { api: Api::Runtime, driver_call })
}

/// For an action that has work.
pub fn work_label(plan: &Plan, action: &Action, labels: &mut Labels) -> LabelId {
    match &action.op {
        Op::Launch { kernel, .. } => {
            let name = match kernel.code {
                Code::BuiltIn(name) => name,
                Code::User(code) => &plan.user_code[code as usize].function,
            };
            let (grid, block, dynamic_shared) = (kernel.grid, kernel.block, Some(kernel.shared));
            labels.add(
                name,
                Kind::Kernel,
                Shape::Kernel(LaunchShape { grid, block, dynamic_shared, ..LaunchShape::default() }),
            )
        }
        Op::Copy { from, to, .. } => {
            let direction = Direction::between(from.memory, to.memory, plan.peer_of(action.device, from, to).is_some());
            let transfer =
                Transfer { direction, bytes: Some(from.bytes()), from: from.memory, to: to.memory, batch: None };
            labels.add(&transfer.name(), Kind::Copy, Shape::Copy(transfer))
        }
        Op::Memset { region, .. } => labels.add(
            &region.memory.memset_name(),
            Kind::Memset,
            Shape::Memset { bytes: Some(region.bytes()), memory: region.memory },
        ),
        Op::Blas { routine, .. } => labels.add(&format!("{} kernels", blas_name(routine)), Kind::Kernel, Shape::None),
        Op::HostFunction { .. } => labels.add("host function", Kind::HostFunction, Shape::None),
        other => unreachable!("{other:?} has no work"),
    }
}

/// The scenario's own names for what the step concerns, as a JSON object.
pub fn arguments(plan: &Plan, action: &Action) -> Option<String> {
    let buffer = |buffer| plan.buffer(buffer).name.as_str();
    let mut named = match action.op {
        Op::Copy { from, to, .. } => vec![("from", buffer(from.buffer)), ("to", buffer(to.buffer))],
        Op::Memset { region, .. } | Op::HostRead { region, .. } | Op::HostWrite { region, .. } => {
            vec![("buffer", buffer(region.buffer))]
        }
        Op::Allocate { buffer: index, .. }
        | Op::Free { buffer: index, .. }
        | Op::Register { buffer: index }
        | Op::Unregister { buffer: index } => vec![("buffer", buffer(index))],
        Op::Capture { graph } | Op::Order(Call::GraphLaunch { graph, .. }) => {
            vec![("graph", &*plan.graphs[graph.index()].name)]
        }
        Op::Order(Call::Spawn { thread } | Call::Join { thread }) => {
            vec![("thread", &*plan.threads[thread.index()].name)]
        }
        Op::Order(call) => Vec::from_iter(call.event().map(|event| ("event", &*plan.events[event.index()].name))),
        _ => Vec::new(),
    };
    named.extend(action.op.stream().map(|stream| ("in stream", &*plan.streams[stream.index()].name)));
    let object: Map<_, _> = named.into_iter().map(|(key, name)| (key.to_owned(), Value::from(name))).collect();
    (!object.is_empty()).then(|| Value::Object(object).to_string())
}
