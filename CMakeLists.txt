cmake_minimum_required(VERSION 3.20)
project(op_workbench LANGUAGES CXX)

set(WB_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Most of a build goes on headers, which files compiled together share.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# The loops here run over a few dimensions, where vectorizing only adds set-up.
add_compile_options(-Wall -Wextra -fno-tree-vectorize)
if(WB_SANITIZE)
  add_compile_options(-fsanitize=${WB_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${WB_SANITIZE})
elseif(SKBUILD AND CMAKE_BUILD_TYPE STREQUAL "Release")
  # A call crosses several small functions of the core and the bridge.
  include(CheckIPOSupported)
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    add_compile_options(--param=max-inline-insns-auto=120 --param=max-inline-insns-single=400
                        --param=inline-unit-growth=150 --param=large-function-growth=400)
  endif()
endif()

# The core is given no path to Python's headers.
find_package(Threads REQUIRED)
file(GLOB core_sources CONFIGURE_DEPENDS native/core/*.cc)
add_library(core STATIC ${core_sources})
target_include_directories(core PUBLIC native)
target_link_libraries(core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  find_package(pybind11 CONFIG REQUIRED)
  # Its loops run over thousands of lanes, and must give the same bits on every processor.
  file(GLOB executor_sources CONFIGURE_DEPENDS native/executor/*.cc)
  add_library(executor STATIC ${executor_sources})
  target_include_directories(executor PUBLIC native)
  target_compile_options(executor PRIVATE -ftree-vectorize -fopenmp-simd -ffp-contract=off
                         -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
  set_target_properties(executor PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)

  file(GLOB module_sources CONFIGURE_DEPENDS native/bridge/*.cc native/module/*.cc)
  pybind11_add_module(_native ${module_sources})
  target_include_directories(_native SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
  target_compile_options(_native PRIVATE -fno-plt)
  target_link_libraries(_native PRIVATE core executor)
  set_target_properties(_native PROPERTIES UNITY_BUILD_BATCH_SIZE 11)  # Half for each of two cores.

  # It finds Python at run time, and so is given Python's headers but not its library.
  add_library(workbench_host SHARED native/hosts/host.cc native/hosts/interpreter.cc
              native/bridge/parking.cc)
  target_include_directories(workbench_host PRIVATE native native/include)
  target_include_directories(workbench_host SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
  target_link_libraries(workbench_host PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    foreach(target _native workbench_host)  # See parking.cc.
      target_link_options(${target} PRIVATE
                          LINKER:--wrap=__gxx_personality_v0,--wrap=__gcc_personality_v0)
    endforeach()
  endif()

  add_library(workbench_ort MODULE native/hosts/ort.cc)
  target_include_directories(workbench_ort PRIVATE native)

  # Outside the package, so that pytest can load it without importing NumPy.
  install(FILES workbench/frontends/pytest_plugin.py DESTINATION . RENAME _workbench_pytest.py)
  install(TARGETS _native DESTINATION workbench)
  install(TARGETS workbench_host workbench_ort DESTINATION workbench/lib)
  install(DIRECTORY examples DESTINATION workbench PATTERN __pycache__ EXCLUDE)
  install(DIRECTORY notebooks DESTINATION workbench FILES_MATCHING PATTERN *.ipynb
          PATTERN .ipynb_checkpoints EXCLUDE)
  install(DIRECTORY native/include DESTINATION workbench)
endif()

# Built on request, on the very core that the module has.
file(GLOB test_sources CONFIGURE_DEPENDS tests/native/*.cc)
if(test_sources)
  add_executable(core_tests EXCLUDE_FROM_ALL ${test_sources})
  set_target_properties(core_tests PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF)
  target_compile_options(core_tests PRIVATE -O0)
  target_link_libraries(core_tests PRIVATE core)
endif()
