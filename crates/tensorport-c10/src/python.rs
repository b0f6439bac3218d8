//! Conversions to and from Python's `torch.device`, `str`, and `int` or `None`.
//!
//! A value of the wrong class is a `TypeError`, and an [`Error`] is a `ValueError`.

use crate::{CudaDevice, Device, DeviceIndex, DeviceType, Error, TorchBuild};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyInt, PyString, PyType};

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        PyValueError::new_err(error.to_string())
    }
}

impl TorchBuild {
    /// The build of the `torch` that this Python imports.
    pub fn imported(py: Python<'_>) -> PyResult<Self> {
        let hip = py.import("torch.version")?.getattr("hip")?;
        Ok(if hip.is_none() {
            Self::Standard
        } else {
            Self::Rocm
        })
    }
}

/// `torch.device`. PyTorch is imported on first use, so strings and indices convert without it.
fn device_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "torch", "device")
}

fn wrong_class<T>(expected: &str, found: &Bound<'_, PyAny>) -> PyResult<T> {
    Err(PyTypeError::new_err(format!(
        "expected {expected}, not {}",
        found.get_type().name()?
    )))
}

/// The type of a `torch.device`.
fn type_of(device: &Bound<'_, PyAny>) -> PyResult<DeviceType> {
    let name = device.getattr("type")?;
    name.extract().or_else(|error| {
        // An extension may have given `privateuseone` a name of its own, such as `npu`.
        let private = Device::current(DeviceType::PRIVATE_USE_ONE).into_pyobject(device.py())?;
        if private.getattr("type")?.eq(name)? {
            Ok(DeviceType::PRIVATE_USE_ONE)
        } else {
            Err(error)
        }
    })
}

/// From a `torch.device`, or from its text, as PyTorch's own functions allow.
impl FromPyObject<'_, '_> for Device {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(text) = object.cast::<PyString>() {
            Ok(text.to_cow()?.parse()?)
        } else if object.is_instance(device_class(object.py())?)? {
            Ok(Self::new(
                type_of(&object)?,
                object.getattr("index")?.extract()?,
            )?)
        } else {
            wrong_class("a torch.device or a str", &object)
        }
    }
}

/// To a `torch.device`.
impl<'py> IntoPyObject<'py> for Device {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        device_class(py)?.call1((self.device_type(), self.index()))
    }
}

/// As a [`Device`], whose type must be `cuda`.
impl FromPyObject<'_, '_> for CudaDevice {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(object.extract::<Device>()?.try_into()?)
    }
}

/// To a `torch.device`.
impl<'py> IntoPyObject<'py> for CudaDevice {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Device::from(self).into_pyobject(py)
    }
}

/// From a `str`.
impl FromPyObject<'_, '_> for DeviceType {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let Ok(text) = object.cast::<PyString>() else {
            return wrong_class("a str", &object);
        };
        Ok(text.to_cow()?.parse()?)
    }
}

/// To a `str`. It fails for an unknown code, which has no name that PyTorch would take.
impl<'py> IntoPyObject<'py> for DeviceType {
    type Target = PyString;
    type Output = Bound<'py, PyString>;
    type Error = Error;

    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Error> {
        Ok(PyString::new(
            py,
            self.name().ok_or_else(|| self.nameless())?,
        ))
    }
}

/// From an `int`, or from `None` for the current device. Like `torch.device`, it refuses -1.
impl FromPyObject<'_, '_> for DeviceIndex {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if object.is_none() {
            return Ok(Self::CURRENT);
        }
        match object.extract::<u8>() {
            Ok(index) if !object.is_instance_of::<PyBool>() => Ok(i64::from(index).try_into()?),
            Err(error) if !error.is_instance_of::<PyTypeError>(object.py()) => {
                Err(Self::out_of_range(&*object).into())
            }
            _ => wrong_class("an int or None", &object),
        }
    }
}

/// To an `int`, or to `None` for the current device.
impl<'py> IntoPyObject<'py> for DeviceIndex {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = Error;

    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Error> {
        Ok(match self.checked()? {
            Some(index) => PyInt::new(py, index).into_any(),
            None => py.None().into_bound(py),
        })
    }
}
