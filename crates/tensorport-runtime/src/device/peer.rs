//! Copies between two devices that do not pass through the host.

use super::{Device, Route};
use crate::{Error, Result};
use std::ops::Range;
use tensorport_core::{Buffer, PeerCopy};

impl Device {
    /// Has either backend queue a copy of `elements` to the start of `target`, or gives `false`.
    ///
    /// # Safety
    /// As for [`Backend::copy_peer`](tensorport_core::Backend::copy_peer), where `source` is this
    /// device's and `target` is `to`'s.
    pub(crate) unsafe fn copy_peer(
        &self,
        source: &Buffer,
        elements: Range<usize>,
        to: &Self,
        target: &Buffer,
    ) -> Result<bool> {
        let copy = PeerCopy::new(
            (&**self.backend(), source),
            elements,
            (&**to.backend(), target),
        );
        for (asked, other) in [(self, to), (to, self)] {
            // SAFETY: it is one of the two backends, and the caller vouches for the buffers.
            let answer = unsafe { asked.backend().copy_peer(&copy) };
            let is_about_other = matches!(&answer, Err(Error::DeviceLost { device, .. })
                if *device == other.to_string());
            if (if is_about_other { other } else { asked }).watch(answer)? {
                to.count(Route::PeerCopy, 1);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
