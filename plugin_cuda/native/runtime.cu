#include "grid.cuh"
#include "launches.hpp"

namespace ringloom {
namespace {

constexpr int kArchitectures[] = {__CUDA_ARCH_LIST__};

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "querying the device");
  return value;
}

}  // namespace

// Attributes need no context, so asking costs no memory on a device that is never used.
std::string device_problem(int device) {
  try {
    const int capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor, device) +
                           attribute(cudaDevAttrComputeCapabilityMinor, device);
    if (10 * capability >= kArchitectures[0]) return "";
    return "the device is sm_" + std::to_string(capability) + " and this build is for " +
           build_description() + "; build it with CUDAARCHS=" + std::to_string(capability);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

bool has_fast_doubles(int device) {
  return attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio, device) <= 4;
}

std::string build_description() {
  std::string text;
  for (int architecture : kArchitectures) text += "sm_" + std::to_string(architecture / 10) + ", ";
  return text + "CUDA " + std::to_string(CUDART_VERSION / 1000) + "." +
         std::to_string(CUDART_VERSION % 1000 / 10);
}

}  // namespace ringloom
