//! The time that each kernel of a plan takes.

use super::schedule::Plan;
use crate::{DeviceName, Error, Result, Tensor};
use serde_json::json;
use std::fmt;
use std::time::{Duration, Instant};

/// The times of one call, from [`Compiled::profile`](crate::Compiled::profile).
///
/// It prints as a table that adds up like kernels, the slowest first.
///
/// ```
/// # use {tensorport_ndarray as _, tensorport_runtime::*};
/// # let device = Device::auto()?;
/// let x = Tensor::from_slice(&[1f32, 2., 3., 4., 5., 6.], [2, 3], &device)?;
/// let profile = compile(|x| Ok(vec![x[0].exp()?])).profile([x])?;
/// assert_eq!(profile.kernels().len(), 1);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Profile(Vec<KernelTime>);

/// One task of a profiled call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// What it does, and the shape that it gives.
    pub name: String,
    /// Where it ran.
    pub device: DeviceName,
    /// From its launch until the device had finished, so a GPU's includes one round trip.
    pub time: Duration,
}

impl Profile {
    pub(crate) fn measure(Plan(schedule): &Plan, inputs: Vec<Tensor>) -> Result<Self> {
        if cfg!(target_family = "wasm") {
            return Err(Error::invalid_argument(
                "profile",
                "a browser cannot wait for each kernel",
            ));
        }
        let mut kernels = Vec::new();
        schedule.run(inputs, |frame| {
            frame.launch_each(|task, launch| {
                let device = &schedule.slots[task.outputs[0]].device;
                device.sync()?;
                let start = Instant::now();
                launch().and_then(|()| device.sync())?;
                let (time, name) = (
                    start.elapsed(),
                    format!("{} {:?}", schedule.label(task), task.shape),
                );
                kernels.push(KernelTime {
                    name,
                    device: device.name().clone(),
                    time,
                });
                Ok(())
            })
        })?;
        Ok(Self(kernels))
    }

    /// The tasks, in the order in which they ran.
    pub fn kernels(&self) -> &[KernelTime] {
        &self.0
    }

    /// The tasks end to end, as JSON that `chrome://tracing` and Perfetto open.
    pub fn chrome_trace(&self) -> String {
        let mut clock = 0.0;
        let event = |kernel: &KernelTime| {
            let (start, length) = (clock, micros(kernel.time));
            clock += length;
            json!({"name": kernel.name, "cat": kernel.device, "ph": "X", "ts": start, "dur": length, "pid": 1, "tid": 1})
        };
        json!({"traceEvents": Vec::from_iter(self.0.iter().map(event))}).to_string()
    }
}

/// Several calls, one after another.
impl FromIterator<Profile> for Profile {
    fn from_iter<I: IntoIterator<Item = Self>>(calls: I) -> Self {
        Self(calls.into_iter().flat_map(|call| call.0).collect())
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = std::collections::BTreeMap::<_, (usize, f64)>::new();
        for kernel in &self.0 {
            let (calls, time) = rows.entry((&kernel.device, &kernel.name)).or_default();
            (*calls, *time) = (*calls + 1, *time + micros(kernel.time));
        }
        let mut rows = Vec::from_iter(rows);
        rows.sort_by(|(_, left), (_, right)| right.1.total_cmp(&left.1));
        let total: f64 = rows.iter().map(|(_, (_, time))| time).sum();
        writeln!(
            f,
            "{:>12}  {:>6}  {:>5}  {:<8}  kernel",
            "µs", "share", "calls", "device"
        )?;
        for ((device, name), (calls, time)) in rows {
            writeln!(
                f,
                "{time:>12.1}  {:>5.1}%  {calls:>5}  {device:<8}  {name}",
                100.0 * time / total
            )?;
        }
        write!(f, "{total:>12.1}  in all")
    }
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}
