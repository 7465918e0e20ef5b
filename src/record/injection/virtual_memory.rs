//! Memory from `cuMemCreate`, for which CUPTI has no record. PyTorch's expandable segments and NCCL use it. A block is
//! freed only when its last handle has been released and its last mapping is gone.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::allocations::Block;
use super::layout::nvidia::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Create,
    Retain,
    Release,
    Map,
    Unmap,
}

impl Action {
    /// By exact name, since only these calls' parameters were checked against the headers.
    pub fn of(name: &str) -> Option<Self> {
        Some(match name {
            "cuMemCreate" => Self::Create,
            "cuMemRetainAllocationHandle" => Self::Retain,
            "cuMemRelease" => Self::Release,
            "cuMemMap" => Self::Map,
            "cuMemUnmap" => Self::Unmap,
            _ => return None,
        })
    }
}

#[derive(Default)]
pub struct VirtualMemory {
    /// Once for each release that is still to come. Another process's blocks aren't here.
    handles: HashMap<u64, Vec<Arc<Block>>>,
    /// By address.
    mappings: BTreeMap<u64, Arc<Block>>,
}

impl VirtualMemory {
    /// The blocks that the call made or freed.
    ///
    /// # Safety
    /// The call has just succeeded with these parameters.
    pub unsafe fn follow(&mut self, action: Action, parameters: *const u8) -> Option<Vec<Block>> {
        // SAFETY: the caller's promise.
        unsafe {
            let mut changed = Vec::new();
            match action {
                Action::Create => {
                    use cuMemCreate_params::*;
                    let (handle_made, properties) = (*handle.read(parameters).cast(), prop.read(parameters));
                    let (device, memory) = match CUmemAllocationProp::location_type.read(properties) {
                        CU_MEM_LOCATION_TYPE_DEVICE => {
                            (CUmemAllocationProp::location_id.read(properties), CUPTI_ACTIVITY_MEMORY_KIND_DEVICE)
                        }
                        _ => (0, CUPTI_ACTIVITY_MEMORY_KIND_PINNED),
                    };
                    let block = Block { device, memory: memory as u16, bytes: size.read(parameters) };
                    self.handles.entry(handle_made).or_default().push(Arc::new(block));
                    changed.push(block);
                }
                Action::Retain => {
                    use cuMemRetainAllocationHandle_params::*;
                    let address = addr.read(parameters).addr() as u64;
                    let (start, block) = self.mappings.range(..=address).next_back()?;
                    (address - start < block.bytes).then_some(())?;
                    self.handles.entry(*handle.read(parameters).cast()).or_default().push(Arc::clone(block));
                }
                Action::Release => {
                    let handle = cuMemRelease_params::handle.read(parameters);
                    let mut references = self.handles.remove(&handle)?;
                    changed.extend(Arc::into_inner(references.remove(0)));
                    self.handles.extend((!references.is_empty()).then_some((handle, references)));
                }
                Action::Map => {
                    let block = self.handles.get(&cuMemMap_params::handle.read(parameters))?.last()?;
                    self.mappings.insert(cuMemMap_params::ptr.read(parameters), Arc::clone(block));
                }
                Action::Unmap => {
                    let start = cuMemUnmap_params::ptr.read(parameters);
                    let addresses = start..start.saturating_add(cuMemUnmap_params::size.read(parameters));
                    let unmapped = self.mappings.extract_if(addresses, |_, _| true);
                    changed.extend(unmapped.filter_map(|(_, block)| Arc::into_inner(block)));
                }
            }
            Some(changed)
        }
    }
}
