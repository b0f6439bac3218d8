//! What a plugin says about a device.

use crate::DType;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The kind of hardware, by which `auto` ranks devices first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DeviceClass {
    /// Hardware for tensors that is no GPU. It ranks with discrete GPUs.
    #[strum(to_string = "accelerator")]
    Accelerator,
    /// A GPU with memory of its own.
    #[strum(to_string = "discrete GPU")]
    DiscreteGpu,
    /// A GPU that shares the CPU's memory.
    #[strum(to_string = "integrated GPU")]
    IntegratedGpu,
    /// The host's processor.
    #[strum(to_string = "CPU")]
    Cpu,
    /// A GPU imitated on the CPU. It ranks last.
    #[strum(to_string = "software GPU")]
    SoftwareGpu,
}

impl DeviceClass {
    /// Whether the name `gpu` may choose such a device.
    pub fn is_real_gpu(self) -> bool {
        matches!(self, Self::DiscreteGpu | Self::IntegratedGpu)
    }

    /// The place in `auto`'s order, where a lower number is chosen first. Only the order is
    /// stable: a later release may renumber the classes.
    pub fn preference(self) -> u8 {
        match self {
            Self::Accelerator | Self::DiscreteGpu => 0,
            Self::IntegratedGpu => 1,
            Self::Cpu => 2,
            Self::SoftwareGpu => 3,
        }
    }
}

/// How a device computes with a dtype. Every device stores and copies all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum DTypeSupport {
    /// With the hardware's own instructions.
    Native,
    /// On the device, by way of other types.
    Emulated,
    /// On the host, which costs two transfers an op.
    Host,
}

/// A device's description and abilities. Start from [`new`](Self::new) and set the fields that differ.
///
/// ```
/// use tensorport_core::{DType, DTypeSupport, DeviceClass, DeviceInfo};
///
/// let mut info = DeviceInfo::new("a card with no f64", DeviceClass::Accelerator);
/// info.host_dtypes = vec![DType::F64];
/// assert_eq!(info.support(DType::F64), DTypeSupport::Host);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The hardware's own name, for people.
    pub description: String,
    /// The kind of hardware.
    pub class: DeviceClass,
    /// Its memory in bytes, if known. No single allocation may exceed it.
    pub memory: Option<u64>,
    /// Text that every plugin gives for this one card: its PCI address, as `0000:01:00.0`.
    pub identity: Option<String>,
    /// Whether a launch has finished when it returns. See [`Launch::status`](crate::Launch::status).
    pub synchronous: bool,
    /// Whether it runs nothing but the subgraphs of its [`GraphCompiler`](crate::GraphCompiler).
    /// Every other op then goes to the host whole.
    #[serde(default)]
    pub graphs_only: bool,
    /// The float in which models run fastest.
    pub preferred_float: DType,
    /// Dtypes that are [`DTypeSupport::Emulated`].
    pub emulated_dtypes: Vec<DType>,
    /// Dtypes that are [`DTypeSupport::Host`].
    pub host_dtypes: Vec<DType>,
    /// Limits of the hardware or its API, by name.
    pub limits: BTreeMap<String, u64>,
    /// What a user should know, such as a missing library and what that costs.
    pub notes: Vec<String>,
}

impl DeviceInfo {
    /// An asynchronous device that prefers f32 and computes every dtype natively.
    pub fn new(description: impl Into<String>, class: DeviceClass) -> Self {
        Self {
            description: description.into(),
            class,
            memory: None,
            identity: None,
            synchronous: false,
            graphs_only: false,
            preferred_float: DType::F32,
            emulated_dtypes: Vec::new(),
            host_dtypes: Vec::new(),
            limits: BTreeMap::new(),
            notes: Vec::new(),
        }
    }

    /// How the device computes with `dtype`.
    pub fn support(&self, dtype: DType) -> DTypeSupport {
        if self.host_dtypes.contains(&dtype) {
            DTypeSupport::Host
        } else if self.emulated_dtypes.contains(&dtype) {
            DTypeSupport::Emulated
        } else {
            DTypeSupport::Native
        }
    }
}
