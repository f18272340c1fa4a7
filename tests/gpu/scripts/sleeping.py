"""Virtual memory is unmapped while a server sleeps. With `fixed` it is mapped again before the next replay."""

import sys

from cuda.bindings import driver as cu

SIZE = 2 << 20
cu.cuInit(0)
cu.cuCtxSetCurrent(cu.cuDevicePrimaryCtxRetain(cu.cuDeviceGet(0)[1])[1])
kind, access = cu.CUmemAllocationProp(), cu.CUmemAccessDesc()
kind.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
kind.location.type = access.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
address = cu.cuMemAddressReserve(SIZE, 0, 0, 0)[1]


def wake():
    cu.cuMemMap(address, SIZE, 0, cu.cuMemCreate(SIZE, kind, 0)[1], 0)
    cu.cuMemSetAccess(address, SIZE, [access], 1)


wake()
stream = cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)[1]
cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
cu.cuMemsetD32Async(address, 7, 256, stream)
executable = cu.cuGraphInstantiate(cu.cuStreamEndCapture(stream)[1], 0)[1]
cu.cuGraphLaunch(executable, stream)
cu.cuCtxSynchronize()
cu.cuMemUnmap(address, SIZE)  # fault
if "fixed" in sys.argv:
    wake()
cu.cuGraphLaunch(executable, stream)
print(cu.cuCtxSynchronize())
