//! Runs many ops and compiled calls with changing shapes, and checks that memory stays flat.
//!
//! `cargo xtask soak [--short] [DEVICE...]`. With no device it takes every one, each in a process
//! of its own. Process memory is read from Linux's `/proc`, and is not checked elsewhere.

use std::error::Error;
use std::process::Command;
use std::time::Instant;
use tensorport::{Compiled, DType, Device, Result, Tensor, compile};

const WIDTH: usize = 32;
/// More than a compiled function keeps plans for, so that plans come and go.
const LENGTHS: usize = 100;
const OPS_PER_ROUND: usize = 100;
const ALLOWED_GROWTH: f64 = 1.05;

fn main() -> Result<(), Box<dyn Error>> {
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|it| it == "--short");
    if let [name] = &names[..] {
        return soak(
            &Device::open(name)?,
            if flags.is_empty() { 10_000 } else { 1000 },
        );
    }
    let list = Device::list();
    let found = list
        .devices
        .iter()
        .map(|device| device.name.to_string())
        .collect();
    if names.is_empty() {
        list.unavailable
            .iter()
            .for_each(|it| println!("{}: SKIPPED: {}", it.plugin, it.reason));
    }
    for name in if names.is_empty() { found } else { names } {
        if !Command::new(std::env::current_exe()?)
            .args(&flags)
            .arg(&name)
            .status()?
            .success()
        {
            return Err(format!("{name} failed").into());
        }
    }
    Ok(())
}

fn soak(device: &Device, rounds: usize) -> Result<(), Box<dyn Error>> {
    let work = Work::new(device)?;
    let mut next = 0..;
    let mut run = |count: usize| -> Result<_> {
        let (start, mut most) = (Instant::now(), [0, 0]);
        for round in next.by_ref().take(count) {
            work.round(round)?;
            let memory = device.memory();
            most = [
                most[0].max(memory.live + memory.cached),
                most[1].max(resident_bytes()),
            ];
        }
        Ok((most, start.elapsed() / count as u32))
    };
    // Each length has then come several times, and every cache is as full as it gets.
    run(6 * LENGTHS)?;
    let (warm, early) = run(3 * LENGTHS)?;
    let (most, mean) = run(rounds)?;

    let ops = rounds * OPS_PER_ROUND;
    println!(
        "{device}: {ops} ops and {rounds} compiled calls; a round took {early:.1?} at first, {mean:.1?} later"
    );
    for (kind, (warm, most)) in ["device", "process"].iter().zip(warm.into_iter().zip(most)) {
        if warm == 0 {
            println!("  {kind} memory: SKIPPED");
            continue;
        }
        println!(
            "  {kind} memory: {} KiB when warm, at most {} KiB later",
            warm >> 10,
            most >> 10
        );
        if most as f64 > warm as f64 * ALLOWED_GROWTH {
            return Err(format!("{kind} memory grew by over 5%").into());
        }
    }
    Ok(())
}

struct Work {
    table: Tensor,
    weight: Tensor,
    layer: Compiled,
}

impl Work {
    fn new(device: &Device) -> Result<Self> {
        device.manual_seed(0);
        let weight = Tensor::randn([WIDTH, WIDTH], DType::F32, device)?.div(WIDTH as f64)?;
        let captured = weight.clone();
        let layer = compile(move |x| {
            let hidden = x[0].linear(&captured, None)?.gelu()?.add(&x[0])?;
            Ok(vec![hidden.softmax(-1)?.sum(..)?])
        });
        Ok(Self {
            table: Tensor::randn([50, WIDTH], DType::F32, device)?,
            weight,
            layer,
        })
    }

    /// [`OPS_PER_ROUND`] eager ops, and one compiled call whose result is checked.
    fn round(&self, round: usize) -> Result<()> {
        // A length lasts three rounds, so that its plan is traced, recorded and replayed.
        let length = round / 3 * 37 % LENGTHS + 1;
        let rows = Vec::from_iter((0..length).map(|at| ((at + round) % 50) as i32));
        let rows = Tensor::from_slice(&rows, [length], self.table.device())?;
        let mut x = self.table.index_select(0, &rows)?;
        for _ in 0..OPS_PER_ROUND / 5 {
            let scaled = x.matmul(&self.weight)?.mul(1.0 + round as f64 * 1e-6)?;
            x = scaled.add(self.table.index_select(0, &rows)?)?.tanh()?;
        }
        let total: f32 = self.layer.call([x])?[0].item()?;
        assert!(
            (total - length as f32).abs() < 1e-2,
            "{length} softmax rows sum to {total}"
        );
        Ok(())
    }
}

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.and_then(|line| line.split_whitespace().next()?.parse::<usize>().ok())
        .unwrap_or(0)
        << 10
}
