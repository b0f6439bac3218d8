//! The order of peer copies and of DLPack's exchanges, on a driver that runs work as late as it may.

use crate::on_machine;
use tensorport_cuhip::{Search, function_table};
use tensorport_runtime::dlpack::{DLManagedTensorVersioned, ManagedTensor, MemorySpace, Stream};
use tensorport_runtime::{Device, DeviceOptions, Result, Tensor, compile};

function_table! {
    struct Mock {
        copies_done = ["mock_copies_done"] => fn() -> usize;
        live_events = ["mock_live_events"] => fn() -> usize;
        run = ["cuStreamSynchronize"] => fn(stream: usize) -> i32;
    }
}

impl Mock {
    /// Runs all that `device`'s stream has, and counts the peer copies that have run by then.
    fn copies_after(&self, device: &Device) -> usize {
        // SAFETY: the stream is the mock's.
        unsafe {
            (self.run)(device.stream().unwrap());
            (self.copies_done)()
        }
    }
}

/// Runs `body` on new instances of two devices, on a machine with two GPUs.
fn on_pair(names: [&str; 2], body: impl FnOnce(&Device, &Device, &Mock) -> Result<()>) {
    on_machine("90,90", "", 0, || {
        let [a, b] = names.map(|name| Device::open_with(name, &DeviceOptions::new()).unwrap());
        let search = Search {
            title: "the mock",
            variable: "TENSORPORT_CUDA_DRIVER",
            files: Vec::new(),
            companion: None,
            remedy: "build it",
        };
        let mock = Mock::resolve(&search.load().unwrap(), 0).unwrap();
        body(&a, &b, &mock).unwrap();
        a.sync().and(b.sync()).unwrap();
        // SAFETY: it only reads a count.
        assert_eq!(unsafe { (mock.live_events)() }, 0);
    });
}

const TWO_CARDS: [&str; 2] = ["cuda:0", "cuda:1"];
const ONE_CARD: [&str; 2] = ["cuda:0", "cuda:0"];

fn four(value: u32, device: &Device) -> Result<Tensor> {
    Tensor::from_slice(&[value; 4], [4], device)
}

fn moves_directly(a: &Device, b: &Device, _: &Mock) -> Result<()> {
    let x = Tensor::from_slice(&[1u32, 2, 3, 4, 5, 6], [3, 2], a)?;
    let there = x.narrow(0, 1, 2)?.t()?.to_device(b)?;
    let back = there.to_device(a)?;
    let (here, far) = (a.counters(), b.counters());
    assert_eq!((here.peer_copies, here.downloads), (1, 0));
    assert_eq!((far.peer_copies, far.uploads, far.downloads), (1, 0, 0));
    assert_eq!(back.to_vec::<u32>()?, [3, 5, 4, 6]);
    assert_eq!(there.to_vec::<u32>()?, [3, 5, 4, 6]);
    Ok(())
}

#[test]
fn a_tensor_moves_directly_between_two_cards() {
    on_pair(TWO_CARDS, moves_directly);
}

#[test]
fn a_tensor_moves_directly_between_two_instances() {
    on_pair(ONE_CARD, moves_directly);
}

#[test]
fn a_source_is_not_reused_before_it_is_copied() {
    on_pair(TWO_CARDS, |a, b, _| {
        let moved = four(1, a)?.to_device(b)?;
        assert_eq!(four(2, a)?.to_vec::<u32>()?, [2; 4]);
        assert_eq!(moved.to_vec::<u32>()?, [1; 4]);
        Ok(())
    });
}

#[test]
fn a_copy_comes_after_the_last_use_of_its_target() {
    on_pair(TWO_CARDS, |a, b, _| {
        drop(four(2, b)?);
        let moved = four(1, a)?.to_device(b)?;
        a.sync()?;
        assert_eq!(moved.to_vec::<u32>()?, [1; 4]);
        Ok(())
    });
}

#[test]
fn only_work_that_needs_a_copy_waits_for_it() {
    on_pair(TWO_CARDS, |a, b, mock| {
        let (x, other) = (four(1, a)?, four(2, b)?);
        let moved = x.to_device(b)?;
        let _beside = (x.add(1)?, other.add(1)?);
        assert_eq!((mock.copies_after(a), mock.copies_after(b)), (0, 0));
        moved.add(1)?;
        assert_eq!(mock.copies_after(b), 1);
        Ok(())
    });
}

#[test]
fn only_a_replay_that_needs_a_copy_waits_for_it() {
    on_pair(TWO_CARDS, |a, b, mock| {
        // A recording reads an input of this size where it lies.
        let large = |device| Tensor::from_slice(&vec![0u32; 2 << 20], [2 << 20], device);
        let (x, other) = (large(a)?, large(b)?);
        let sum = compile(|inputs| Ok(vec![inputs[0].sum(0)?, inputs[0].max(0)?]));
        let first = x.to_device(b)?;
        for input in [&first, &first, &first, &other, &other] {
            sum.call([input.clone()])?;
        }
        drop(first);
        let (moved, replays) = (x.to_device(b)?, b.counters().replays);
        sum.call([other])?;
        assert_eq!(mock.copies_after(b), 1);
        sum.call([moved])?;
        assert_eq!(mock.copies_after(b), 2);
        assert_eq!(b.counters().replays, replays + 2);
        Ok(())
    });
}

#[test]
fn a_plan_moves_its_values_directly() {
    on_pair(TWO_CARDS, |a, b, _| {
        let far = b.clone();
        let send = compile(move |inputs| Ok(vec![inputs[0].to_device(&far)?]));
        assert_eq!(send.call([four(7, a)?])?[0].to_vec::<u32>()?, [7; 4]);
        assert_eq!((b.counters().peer_copies, a.counters().downloads), (1, 0));
        Ok(())
    });
}

fn stream_of(device: &Device) -> Option<Stream> {
    // SAFETY: the device outlives the test's use of its stream.
    device.stream().map(|it| unsafe { Stream::from_raw(it) })
}

#[test]
fn a_consumer_waits_for_an_exported_tensor() {
    on_pair(ONE_CARD, |a, b, _| {
        let x = Tensor::from_slice(&[1u32, 2, 3, 4], [4], a)?.narrow(0, 1, 3)?;
        let taken = Tensor::from_dlpack(x.into_dlpack(stream_of(b))?, b, None)?;
        // The buffer starts on the 256 bytes that kernels count on.
        assert_eq!(taken.layout().offset(), 1);
        assert_eq!(taken.to_vec::<u32>()?, [2, 3, 4]);
        Ok(())
    });
}

#[test]
fn an_import_waits_for_its_producer() {
    on_pair(ONE_CARD, |a, b, _| {
        let managed = four(5, a)?.into_dlpack(stream_of(a))?;
        let taken = Tensor::from_dlpack(managed, b, stream_of(a))?;
        assert_eq!(taken.to_vec::<u32>()?, [5; 4]);
        Ok(())
    });
}

#[test]
fn imported_memory_is_given_back_after_its_last_reader() {
    on_pair(ONE_CARD, |a, b, _| {
        let lent = four(5, a)?;
        let raw = lent.clone().into_dlpack(None)?.into_raw();
        let raw = raw.cast::<DLManagedTensorVersioned>();
        // SAFETY: the struct is this test's, and the mock's memory is the host's.
        let (data, managed) =
            unsafe { (raw.as_ref().dl_tensor.data, ManagedTensor::from_raw(raw)) };
        let moved = Tensor::from_dlpack(managed, b, None)?.to_device(a)?;
        // SAFETY: `lent` keeps the memory, which the consumer has given back.
        unsafe { data.cast::<[u32; 4]>().write([0; 4]) };
        assert_eq!(moved.to_vec::<u32>()?, [5; 4]);
        Ok(())
    });
}

#[test]
fn a_tensor_on_another_card_is_refused() {
    on_pair(TWO_CARDS, |a, b, _| {
        assert_eq!(b.memory_space(), Some(MemorySpace::cuda(1)));
        let error = Tensor::from_dlpack(four(1, a)?.into_dlpack(None)?, b, None).unwrap_err();
        let expected = "from_dlpack: the tensor is in the memory of CUDA device 0, \
            but cuda:1 uses the memory of CUDA device 1";
        assert_eq!(error.to_string(), expected);
        Ok(())
    });
}
