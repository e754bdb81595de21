cmake_minimum_required(VERSION 3.25)
project(ringloom_cuda LANGUAGES CXX)

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "ringloom-cuda needs nvcc from the CUDA toolkit, version 12 or later, and "
                      "found no working one. Put nvcc on PATH, or set CUDACXX to it.")
endif()
# Machine code for sm_80 and sm_90, and PTX for later devices. CUDAARCHS overrides it.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

pybind11_add_module(_native native/module.cpp native/tensor.cpp native/ntt.cu native/conversion.cu
                    native/pointwise.cu native/products.cu native/key_product.cu
                    native/hoisting.cu native/runtime.cu)
# Modular products in doubles are exact only if each operation rounds as it is written.
target_compile_options(_native PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
# The static runtime's symbols stay private, so that they cannot meet those of torch's runtime.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _native DESTINATION ringloom_cuda)
