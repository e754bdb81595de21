// Queries about the devices and about this build. launches.hpp documents them.
#include "grid.cuh"
#include "launches.hpp"

namespace ringloom {
namespace {

// The GPU architectures that this build is for, in ascending order, such as 800 for sm_80.
constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "querying the device");
  return value;
}

std::string architectures() {
  std::string text;
  for (int number : kArchitectures) {
    text += (text.empty() ? "sm_" : ", sm_") + std::to_string(number / 10);
  }
  return text;
}

}  // namespace

// This only reads attributes of the device. That creates no CUDA context, so it takes no memory on
// a device that is never used.
std::string device_problem(int device) {
  try {
    const int capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor, device) +
                           attribute(cudaDevAttrComputeCapabilityMinor, device);
    if (10 * capability >= kArchitectures[0]) return "";
    return "the device is sm_" + std::to_string(capability) + " and this build is for " +
           architectures() + "; rebuild the plugin with CUDAARCHS=" + std::to_string(capability);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

bool has_fast_doubles(int device) {
  return attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio, device) <= 4;
}

std::map<std::string, std::string> build_manifest() {
  const std::string compiler = "CUDA " + std::to_string(CUDART_VERSION / 1000) + "." +
                               std::to_string(CUDART_VERSION % 1000 / 10) +
                               ", host compiler " __VERSION__;
  return {{"contract version", "1"}, {"compiler", compiler}, {"built for", architectures()}};
}

}  // namespace ringloom
