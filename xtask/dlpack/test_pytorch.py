"""DLPack and peer copies against PyTorch and NumPy. `cargo xtask dlpack` runs these."""

import unittest
import weakref
from typing import Any

import numpy as np
import torch
from binding import NO_STREAM, Device, Tensor

DTYPES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64"


def stall(stream: Any) -> None:
    """Keeps a stream busy for about a tenth of a second, so that a missing wait shows."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)


class Cases(unittest.TestCase):
    name = "cpu"

    def setUp(self) -> None:
        self.device = self.open()

    def open(self) -> Device:
        device = Device(self.name)
        self.addCleanup(device.close)
        return device

    def ramp(self, *shape: int) -> Any:
        return (torch.arange(float(np.prod(shape)), device=self.name) % 7).reshape(shape)

    def assert_same(self, ours: Tensor, expected: Any) -> None:
        torch.testing.assert_close(torch.from_dlpack(ours).cpu(), expected.cpu(), rtol=0, atol=0)


class OnCpu(Cases):
    def test_every_dtype_crosses_both_ways_in_place(self) -> None:
        for dtype in DTYPES.split():
            with self.subTest(dtype):
                x = self.ramp(3, 5).to(getattr(torch, dtype))
                back = torch.from_dlpack(self.device.from_dlpack(x))
                self.assertEqual((back.data_ptr(), back.dtype), (x.data_ptr(), x.dtype))
                self.assert_same(self.device.from_dlpack(x).apply("copy"), x)
        self.assertEqual(self.device.counters(), (0, 0, 0, 0))

    def test_views_keep_their_strides(self) -> None:
        x = self.ramp(4, 6)
        for view in [x.t(), x[1:, 1::2], x[2].expand(3, 6), x[1, 3], x[:, :0], x[None, 3:]]:
            with self.subTest(shape=view.shape, strides=view.stride()):
                self.assert_same(self.device.from_dlpack(view).apply("add"), view * 2)
                back = torch.from_dlpack(self.device.from_dlpack(view))
                self.assertTrue(torch.equal(back, view))
                self.assertTrue(back.data_ptr() == view.data_ptr() or view.numel() == 0)

    def test_kernels_take_any_address(self) -> None:
        for dtype in (torch.float32, torch.float16):
            for start in (1, 4, 8):
                with self.subTest(dtype=dtype, start=start):
                    x = (self.ramp(start + 128 * 128) % 3).to(dtype)[start:].view(128, 128)
                    ours = self.device.from_dlpack(x)
                    self.assert_same(ours.apply("add"), x * 2)
                    expected = x.cpu().float() @ x.cpu().float()
                    self.assert_same(ours.apply("matmul"), expected.to(dtype))

    def test_the_legacy_struct_crosses_both_ways(self) -> None:
        x = self.ramp(2, 3)
        ours = self.device.from_dlpack(x.t(), legacy=True).apply("add")
        self.assertTrue(torch.equal(torch.from_dlpack(ours.__dlpack__()), x.t() * 2))

    def test_an_update_leaves_shared_memory_alone(self) -> None:
        x, ones = self.ramp(8), torch.ones(8, device=self.name)
        source = self.device.from_dlpack(ones)
        self.assert_same(self.device.from_dlpack(x).copy_from(source), ones)
        ours = self.device.from_dlpack(x).apply("copy")
        theirs = torch.from_dlpack(ours.apply("clone"))
        self.assert_same(ours.copy_from(source), ones)
        self.assertTrue(torch.equal(x, self.ramp(8)) and torch.equal(theirs, x))

    def test_a_flipped_tensor_reaches_pytorch(self) -> None:
        x = self.ramp(3, 2)
        self.assert_same(self.device.from_dlpack(x).apply("flip"), x.flip(0))

    def test_pytorch_frees_what_it_was_lent(self) -> None:
        theirs = torch.from_dlpack(self.device.from_dlpack(self.ramp(1000)).apply("copy"))
        self.assertGreaterEqual(self.device.counters().live, 4000)
        del theirs
        self.assertEqual(self.device.counters().live, 0)

    def test_an_unknown_dtype_is_refused(self) -> None:
        with self.assertRaisesRegex(RuntimeError, "no dtype has DLPack's code 5"):
            self.device.from_dlpack(torch.ones(2, dtype=torch.complex64, device=self.name))


class WithNumpy(Cases):
    def test_an_array_lives_as_long_as_its_tensor(self) -> None:
        array = np.arange(6.0)
        alive, ours = weakref.ref(array), self.device.from_dlpack(array[::-2])
        del array
        self.assertEqual(np.from_dlpack(ours.apply("add")).tolist(), [10, 6, 2])
        self.assertIsNotNone(alive())
        del ours
        self.assertIsNone(alive())

    def test_only_the_sole_owner_may_write(self) -> None:
        ours = self.device.from_dlpack(np.arange(6.0))
        self.assertTrue(np.from_dlpack(ours.apply("copy")).flags.writeable)
        self.assertFalse(np.from_dlpack(ours.apply("clone")).flags.writeable)


@unittest.skipUnless(torch.cuda.is_available(), "PyTorch has no CUDA device")
class OnCuda(OnCpu):
    name = "cuda:0"

    def setUp(self) -> None:
        super().setUp()
        self.ours, self.theirs = torch.cuda.ExternalStream(self.device.stream), torch.cuda.Stream()
        self.x = torch.ones(1 << 16, device=self.name)
        self.lent = self.device.from_dlpack(self.x)
        # Loading a kernel may wait for the whole device, which would hide a missing wait.
        self.lent.apply("add")
        self.lent.apply("copy")
        self.lent.to(self.open())
        self.x.clone().fill_(0)
        torch.cuda._sleep(1)
        torch.cuda.synchronize()

    def assert_all(self, ours: Tensor, value: float) -> None:
        self.assert_same(ours, torch.full([1 << 16], value))

    def test_pytorch_orders_its_work_before_our_stream(self) -> None:
        stall(self.theirs)
        with torch.cuda.stream(self.theirs):
            ours = self.device.from_dlpack(self.x.fill_(3))
        self.assert_all(ours.apply("add"), 6.0)

    def test_an_import_waits_for_its_producer(self) -> None:
        for value, producer in [(3.0, self.theirs), (4.0, torch.cuda.default_stream())]:
            stall(producer)
            with torch.cuda.stream(producer):
                capsule = self.x.fill_(value).__dlpack__(stream=NO_STREAM)
            ours = self.device.from_capsule(capsule, producer.cuda_stream)
            self.assertFalse(producer.query(), "the host waited")
            self.assert_all(ours.apply("add"), 2 * value)
            del ours

    def test_a_consumer_waits_for_an_export(self) -> None:
        for value, consumer in [(3.0, self.theirs), (4.0, torch.cuda.default_stream())]:
            self.x.fill_(value)
            torch.cuda.synchronize()
            stall(self.ours)
            with torch.cuda.stream(consumer):
                theirs = torch.from_dlpack(self.lent.apply("add"))
                self.assertFalse(self.ours.query(), "the host waited")
                self.assertEqual(theirs.cpu().unique().tolist(), [2 * value])
            del theirs

    def test_an_import_is_given_back_after_its_last_reader(self) -> None:
        ours = self.device.from_dlpack(self.x)
        stall(self.ours)
        doubled = ours.apply("add")
        del ours
        self.x.fill_(0)
        self.assert_all(doubled, 2.0)

    def test_an_export_is_freed_after_its_last_reader(self) -> None:
        with torch.cuda.stream(self.theirs):
            theirs, kept = torch.from_dlpack(self.lent.apply("add")), torch.empty_like(self.x)
            stall(self.theirs)
            kept.copy_(theirs)
            del theirs
            self.assert_all(self.lent.apply("copy"), 1.0)
            self.assertEqual(kept.cpu().unique().tolist(), [2.0])

    def test_the_wrong_device_is_refused(self) -> None:
        with self.assertRaisesRegex(RuntimeError, "the tensor is in the host's memory"):
            self.device.from_capsule(torch.ones(2).__dlpack__())

    def test_a_peer_copy_waits_for_its_source(self) -> None:
        peer = self.open()
        stall(self.ours)
        doubled = self.lent.apply("add")
        moved = doubled.to(peer)
        self.assertFalse(self.ours.query(), "the host waited")
        self.assert_all(moved, 2.0)
        self.assertEqual((self.device.counters().downloads, peer.counters().peer_copies), (0, 1))

    def test_a_source_is_not_overwritten_before_a_peer_copy(self) -> None:
        peer, doubled = self.open(), self.lent.apply("add")
        stall(torch.cuda.ExternalStream(peer.stream))
        moved = doubled.to(peer)
        self.assert_all(doubled.copy_from(self.lent), 1.0)
        self.assert_all(moved, 2.0)

    def test_a_queue_runs_on_while_a_peer_copy_is_held_up(self) -> None:
        peer = self.open()
        other = peer.from_dlpack(self.x)
        warm = [other.apply("add"), other.apply("add")]
        del warm
        stall(self.ours)
        moved, beside = self.lent.to(peer), other.apply("add")
        torch.cuda.ExternalStream(peer.stream).synchronize()
        self.assertFalse(self.ours.query(), "the peer's kernel waited for the copy")
        self.assert_all(moved.apply("add", beside), 3.0)


if __name__ == "__main__":
    unittest.main()
