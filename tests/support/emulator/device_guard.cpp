// Lets a CPU build of torch switch between CUDA devices, and lets Python see the current one.
#include <c10/core/impl/FakeGuardImpl.h>

using Guard = c10::impl::FakeGuardImpl<c10::DeviceType::CUDA>;

C10_REGISTER_GUARD_IMPL(CUDA, Guard)

extern "C" int current_device() { return Guard::getDeviceIndex(); }
extern "C" void set_device(int index) { Guard::setDeviceIndex(index); }
