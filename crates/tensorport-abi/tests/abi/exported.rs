//! Rust plugins keep their powers when they are exported and loaded again.

use crate::mock::{Controls, NEXT, description};
use crate::support::{example, library_file};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::{pin::pin, sync::Arc};
use tensorport_abi::sys;
use tensorport_conformance::assert_conforms;
use tensorport_core::{HostBytes, Layout, MemorySpace, Offer, Op, Operand, Request, plugins};
use tensorport_runtime::{DType, Device, DeviceOptions, Error, Result, Tensor, compile};

/// The CPU plugin, from a library that has its own copy of every crate.
fn shared_cpu() -> Result<Device> {
    // SAFETY: the library is this package's example.
    let name = unsafe { tensorport_abi::load(example(&library_file("cpu_shared"))) }?;
    Device::open_with(name, &DeviceOptions::new())
}

/// The mock behind the ABI, but in this program, so that a test can reach its controls.
fn mock_with(options: &DeviceOptions, controls: &Arc<Controls>) -> Result<Device> {
    unsafe extern "C" fn entry(host: *const sys::Host) -> *const sys::Plugin {
        // SAFETY: the loader passes its table.
        unsafe { tensorport_abi::export(host, "mock", "far") }
    }
    NEXT.set(controls.clone());
    // SAFETY: the table is that of a Rust plugin.
    Device::open_with(unsafe { tensorport_abi::register(entry) }?, options)
}

fn mock() -> Result<(Device, Arc<Controls>)> {
    let controls = Arc::default();
    Ok((mock_with(&DeviceOptions::new(), &controls)?, controls))
}

fn matrix(rows: usize, columns: usize, device: &Device) -> Result<Tensor> {
    let values = Vec::from_iter((0..rows * columns).map(|it| (it % 17) as f32 / 16.0 - 0.5));
    Tensor::from_slice(&values, [rows, columns], device)
}

/// The plan of a small network, the memory in use after three calls, and the last result.
fn run_network(device: &Device) -> Result<(String, usize, Vec<f32>)> {
    let weight = matrix(256, 256, device)?;
    let network = compile(move |x| {
        Ok(vec![
            x[0].linear(&weight, None)?
                .gelu()?
                .mul(0.5)?
                .tanh()?
                .softmax(-1)?,
        ])
    });
    let (x, mut result) = (matrix(32, 256, device)?, Vec::new());
    for _ in 0..3 {
        result = network.call([x.clone()])?[0].to_vec()?;
    }
    let used = device.memory().live;
    Ok((network.plan(&[x])?.to_string(), used, result))
}

#[test]
fn the_cpu_conforms_as_a_shared_library() -> Result<()> {
    let name = shared_cpu()?.name().to_string();
    assert!(assert_conforms(&name, &DeviceOptions::new()).is_some());
    Ok(())
}

#[test]
fn it_fuses_and_packs_as_it_does_when_linked() -> Result<()> {
    let linked = Device::open_with("cpu", &DeviceOptions::new())?;
    let shared = shared_cpu()?;
    assert_eq!(shared.info(), linked.info());
    let (plan, used, result) = run_network(&shared)?;
    assert!(plan.contains("packed weights"), "{plan}");
    assert_eq!(
        (plan.replace("cpu-shared", "cpu"), used, result),
        run_network(&linked)?
    );
    Ok(())
}

#[test]
fn it_reads_the_hosts_memory_in_place_and_then_releases_it() -> Result<()> {
    let (device, bytes) = (shared_cpu()?, Arc::new(vec![1u8, 2, 3, 4]));
    let (backend, address) = (device.backend(), bytes.as_ptr().expose_provenance() as u64);
    let interop = backend.interop().unwrap();
    assert_eq!(
        (interop.space(), interop.stream()),
        (MemorySpace::HOST, None)
    );
    // SAFETY: each keeps a share of the bytes, which nothing writes and no kernel packs.
    let buffers = unsafe {
        let mapped = backend
            .map(DType::U8, &(bytes.clone() as HostBytes))?
            .unwrap();
        [
            mapped,
            interop.import(DType::U8, address, 4, Box::new(bytes.clone()))?,
        ]
    };
    for buffer in &buffers {
        assert_eq!((interop.address(buffer)?, buffer.capacity()), (address, 4));
    }
    assert_eq!(Arc::strong_count(&bytes), 3);
    drop(buffers);
    assert_eq!(Arc::strong_count(&bytes), 1);
    Ok(())
}

#[test]
fn a_description_and_options_cross_whole() -> Result<()> {
    let (device, _) = mock()?;
    assert_eq!(*device.info(), description());
    assert!(device.backend().graph_compiler().is_none() && device.backend().interop().is_none());
    assert!(
        plugins()
            .iter()
            .any(|it| it.name() == "far" && !it.is_automatic())
    );
    for options in [("typo", "1"), ("graphs", "perhaps")] {
        let options = DeviceOptions::new().with(options.0, options.1);
        let [far, near] =
            ["far", "mock"].map(|name| Device::open_with(name, &options).unwrap_err());
        assert_eq!(far, near);
    }
    Ok(())
}

#[test]
fn errors_keep_their_kind() -> Result<()> {
    let (device, controls) = mock()?;
    for error in [
        Error::out_of_memory("far", 1 << 20),
        Error::backend("far", "it caught fire"),
        Error::unavailable("far", "install it"),
        Error::index_out_of_range("an indexing op", -3, 5),
        Error::device_lost("far", "it fell off the bus"),
    ] {
        *controls.failure.lock() = Some(error.clone());
        assert_eq!(device.backend().sync(), Err(error));
    }
    let pick = |device: &Device| {
        matrix(2, 2, device)?.index_select(0, &Tensor::from_slice(&[2i64], [1], device)?)
    };
    assert_eq!(
        pick(&shared_cpu()?).unwrap_err(),
        pick(&Device::open("cpu")?).unwrap_err()
    );
    // A queue reports it later, through the launch's status.
    let late = pick(&device)?.to_vec::<f32>();
    assert!(matches!(late, Err(Error::IndexOutOfRange { .. })));
    Ok(())
}

#[test]
fn a_plan_is_recorded_and_replayed_and_the_device_closes_last() -> Result<()> {
    let (device, controls) = mock()?;
    let (.., result) = run_network(&device)?;
    assert_eq!(result, run_network(&Device::open("mock")?)?.2);
    assert_eq!(controls.count("record"), 1);
    assert!(controls.count("replay") > 0);

    let buffer = device.backend().alloc(DType::U8, 1)?;
    drop(device);
    assert_eq!(controls.count("close"), 0);
    drop(buffer);
    // Each kernel had a share.
    assert_eq!(
        (controls.count("close"), Arc::strong_count(&controls)),
        (1, 1)
    );
    Ok(())
}

#[test]
fn a_kernel_says_whether_it_is_compiled() -> Result<()> {
    let operands = vec![Operand::new(DType::U8, Layout::dense(&[4])?)];
    let copy = Request::new(Op::Copy, operands.clone(), operands);
    let Offer::Kernel(kernel) = mock()?.0.backend().prepare(&copy)? else {
        panic!("it declined a copy");
    };
    assert!(!kernel.is_compiled());
    kernel.compile()?;
    assert!(kernel.is_compiled());
    Ok(())
}

/// A method with a default would otherwise be lost without a word.
#[test]
fn the_loader_has_every_method_of_the_contract() {
    let loader = [
        include_str!("../../src/load/plugin.rs"),
        include_str!("../../src/load/backend.rs"),
        include_str!("../../src/load/kernel.rs"),
    ]
    .concat();
    let contract = [
        include_str!("../../../tensorport-core/src/plugin.rs"),
        include_str!("../../../tensorport-core/src/exchange.rs"),
    ]
    .concat();
    let traits = contract
        .split("\n}")
        .filter(|item| item.contains(" trait "));
    let methods = traits.flat_map(str::lines).filter_map(|line| {
        let line = line.strip_prefix("    ")?.trim_start_matches("unsafe ");
        line.strip_prefix("fn ")?.split(['(', '<']).next()
    });
    let lost = methods.filter(|method| !loader.contains(&format!("fn {method}(")));
    assert_eq!(Vec::from_iter(lost), ["probe_async", "open_async"]);
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

#[test]
fn a_queued_read_wakes_its_task_unless_that_is_gone() -> Result<()> {
    let ((device, controls), wakes) = (mock()?, Arc::<Wakes>::default());
    let waker = Waker::from(wakes.clone());
    let context = &mut Context::from_waker(&waker);
    let x = Tensor::from_slice(&[1u16, 2, 3], [3], &device)?.narrow(0, 1, 2)?;
    let finish = || {
        std::thread::scope(|scope| {
            drop(scope.spawn(|| controls.reader.lock().take().unwrap().wake()))
        })
    };

    let mut reading = pin!(x.to_vec_async::<u16>());
    assert!(reading.as_mut().poll(context).is_pending());
    finish();
    assert_eq!(wakes.0.load(Relaxed), 1);
    assert_eq!(reading.poll(context), Poll::Ready(Ok(vec![2, 3])));

    assert!(
        Box::pin(x.to_vec_async::<u16>())
            .as_mut()
            .poll(context)
            .is_pending()
    );
    finish();
    assert_eq!((wakes.0.load(Relaxed), Arc::strong_count(&wakes)), (1, 2));
    Ok(())
}

#[test]
fn two_of_its_devices_copy_directly() -> Result<()> {
    let ((from, controls), (to, _)) = (mock()?, mock()?);
    let row = matrix(3, 2, &from)?.narrow(0, 1, 1)?;
    assert_eq!(row.to_device(&to)?.to_vec::<f32>()?, [-0.375, -0.3125]);
    assert_eq!(
        (controls.count("copy_peer"), controls.count("read")),
        (1, 0)
    );
    assert_eq!(
        row.to_device(&shared_cpu()?)?.to_vec::<f32>()?,
        [-0.375, -0.3125]
    );
    assert_eq!(controls.count("copy_peer"), 1);
    Ok(())
}

#[test]
fn it_compiles_subgraphs() -> Result<()> {
    let controls = Arc::default();
    let device = mock_with(&DeviceOptions::new().with("graphs", true), &controls)?;
    assert!(device.info().graphs_only);
    let (plan, _, result) = run_network(&device)?;
    let expected = run_network(&Device::open("cpu")?)?.2;
    assert!(
        result
            .iter()
            .zip(&expected)
            .all(|(a, b)| (a - b).abs() < 1e-6)
    );
    assert_eq!(
        (device.counters().subgraphs, controls.count("launch")),
        (3, 0),
        "{plan}"
    );
    Ok(())
}

#[test]
fn a_panic_comes_back_as_an_error() {
    let ops = "open alloc write prepare compile launch read record replay sync poll".split(' ');
    let graphs = ["claim", "subgraph"].map(|method| (method, true));
    for (method, takes_graphs) in ops.map(|method| (method, false)).chain(graphs) {
        let controls = Arc::new(Controls {
            panics_in: method.into(),
            ..Controls::default()
        });
        let work = || {
            let device = mock_with(
                &DeviceOptions::new().with("graphs", takes_graphs),
                &controls,
            )?;
            run_network(&device)?;
            device.sync()?;
            pollster::block_on(matrix(1, 1, &device)?.to_vec_async::<f32>())
        };
        let error = work().unwrap_err().to_string();
        assert!(
            error.contains("its plugin panicked") && error.contains(method),
            "{method}: {error}"
        );
    }

    let (device, controls) = mock().unwrap();
    *controls.panics_in.lock() = "close";
    drop(device);
    assert_eq!(controls.count("close"), 1);
}
