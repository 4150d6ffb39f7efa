//! What the records of a recording or a trace add up to.
//!
//! A [`Profile`] takes the records one at a time and feeds its parts, each of which owns its state:
//! totals by site, GPU memory, tensors, steps, estimated and measured GPU time, and symptoms. Everything else is a
//! function of a finished profile: the views, the queries on calls and GPU usage, and the report.

mod attribution;
mod calls;
mod collectives;
mod estimate;
mod gpu_time;
mod gpu_usage;
mod inherited;
mod lines;
pub mod live;
mod loop_threads;
mod measured;
mod memory;
mod model;
mod names;
mod numbering;
mod occupancy;
mod options;
mod period;
mod profile;
mod prune;
mod report;
mod selection;
mod series;
mod site_totals;
mod stack_form;
mod steps;
mod symptoms;
mod table;
mod tally;
mod tensors;
mod thread_groups;
mod thread_states;
mod views;

pub use attribution::{Code, Place, attribute};
pub use calls::{Calls, Transfer, driver_calls, launches_by_kernel, time_by_kernel, transfers};
pub use collectives::true_activity;
pub use estimate::Gpu;
pub use gpu_time::{GpuTimeSource, Share, Work};
pub use gpu_usage::{Location, MemoryBalance, ProcessGpuUsage, gpu_usage, locate, locate_ordinal};
pub use lines::{memory_by_line, own_choices_in_use, tensors_by_line};
pub use model::with_model_frames;
pub use numbering::{Ordinal, cuda_ordinals};
pub use occupancy::{GpuOccupancy, OccupiedGpu, ProcessOnGpu};
pub use options::{ProfileOptions, Purpose};
pub use period::{Period, split};
pub use profile::Profile;
pub use report::*;
pub use selection::Selection;
pub use series::{Accrual, Grid, History, Levels, Series};
pub use stack_form::StackForm;
pub use steps::{LongStep, ProcessSteps, StepClock, StepSource};
pub use tally::{CpuSplit, Tally, Total};
pub use tensors::{DeviceTensors, StackTensors};
pub use thread_groups::{Group, group_alike};
pub use views::{Node, Unit, View, unattributed_name};
