//! A GPU's scratch memory and its idle recordings are on the device's account.

use crate::devices;
use tensorport::{DType, Device, Error, Result, Tensor, compile};

const LEN: usize = 1 << 15;

fn gpus() -> impl Iterator<Item = Device> {
    devices()
        .into_iter()
        .filter(|device| !device.info().synchronous)
}

fn descending(device: &Device) -> Result<Tensor> {
    Tensor::from_slice(&Vec::from_iter((0..LEN as i32).rev()), [LEN], device)
}

#[test]
fn scratch_memory_is_counted_capped_and_trimmed() -> Result<()> {
    for device in gpus() {
        let x = descending(&device)?;
        let sorted = x.sort(0, false)?;
        let memory = device.memory();
        // A sort merges between two pairs of keys and positions.
        assert!(memory.cached >= 4 * 4 * LEN && memory.peak >= memory.live + 4 * 4 * LEN);
        drop(sorted);

        device.set_memory_limit(Some(memory.live));
        assert!(
            matches!(x.sort(0, false), Err(Error::OutOfMemory { .. })),
            "on {device}"
        );
        device.set_memory_limit(Some(memory.peak));
        assert_eq!(x.sort(0, false)?.0.select(0, 7)?.item(), Ok(7));
        device.trim();
        assert_eq!((device.memory().live, device.memory().cached), (4 * LEN, 0));
    }
    Ok(())
}

#[test]
fn a_recording_holds_its_scratch_memory_until_a_trim() -> Result<()> {
    for device in gpus() {
        let (x, least) = (
            descending(&device)?,
            compile(|x| Ok(vec![x[0].sort(0, false)?.0.min(0)?])),
        );
        for _ in 0..3 {
            assert_eq!(least.call([x.clone()])?[0].item(), Ok(0));
        }
        let peak = least.plan(std::slice::from_ref(&x))?.peak_memory();
        assert_eq!(device.counters().replays, 2);
        assert!(
            peak >= 5 * 4 * LEN && device.memory().live >= peak + 4 * LEN,
            "{:?}",
            device.memory()
        );
        device.trim();
        assert_eq!(device.memory().live, 4 * LEN);
    }
    Ok(())
}

#[test]
fn a_scatter_that_adds_finds_its_scratch_memory_after_a_trim() -> Result<()> {
    for device in gpus() {
        let add = || {
            let zeros = Tensor::zeros([LEN], DType::I32, &device)?;
            let ones = Tensor::ones([LEN], DType::F32, &device)?;
            Tensor::zeros([2], DType::F32, &device)?
                .index_add(0, &zeros, &ones)?
                .to_vec::<f32>()
        };
        add()?;
        let needed = device.memory().peak;
        device.set_memory_limit(Some(needed));
        // An idle recording leaves room for the operands, and not for the scratch memory.
        let idle = compile(|x| Ok(vec![x[0].cumsum(0)?.max(0)?]));
        for _ in 0..2 {
            idle.call([Tensor::zeros([256], DType::F32, &device)?])?;
        }
        assert!(needed > 8 * LEN + 1024 && device.memory().live > 0);
        assert_eq!(
            (add()?, device.memory().live),
            (vec![LEN as f32, 0.], 0),
            "on {device}"
        );
    }
    Ok(())
}

#[test]
fn recordings_for_many_lengths_do_not_pile_up() -> Result<()> {
    for device in gpus() {
        let function = compile(|x| Ok(vec![x[0].mul(2)?.cumsum(1)?.max(..)?]));
        let mut largest = 0;
        for rows in (1..=16).map(|step| step << 14) {
            let x = Tensor::ones([rows, 4], DType::F32, &device)?;
            largest = function.plan(std::slice::from_ref(&x))?.peak_memory();
            for _ in 0..2 {
                assert_eq!(function.call([x.clone()])?[0].item(), Ok(8f32));
            }
        }
        assert!(
            device.memory().live <= 2 * largest + (4 << 20),
            "{:?}",
            device.memory()
        );
    }
    Ok(())
}
