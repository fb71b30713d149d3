// While Python exits, it ends each daemon thread that asks for the GIL with pthread_exit. That can
// be wherever Python code runs: in a kernel, but also in a property, a __del__ or a collection.
// glibc then unwinds the thread, through destructors that need the GIL, and the process crashes.
//
// The unwinder consults this routine before it runs any destructor of ours, because the linker
// puts it in place of the usual one. So this is the one place where such a thread can be parked
// for good, as Python 3.14 does itself. macOS does not unwind.

#include <unistd.h>

#ifdef __linux__
#include <unwind.h>

// GCC gives a function either of two such routines.
#define WB_PARK_BEFORE(routine)                                                                 \
  extern "C" _Unwind_Reason_Code __real_##routine(int, _Unwind_Action, _Unwind_Exception_Class, \
                                                  _Unwind_Exception*, _Unwind_Context*);        \
  extern "C" [[gnu::used]] _Unwind_Reason_Code __wrap_##routine(                                \
      int version, _Unwind_Action action, _Unwind_Exception_Class kind,                         \
      _Unwind_Exception* exception, _Unwind_Context* context) {                                 \
    while (action & _UA_FORCE_UNWIND) pause();                                                  \
    return __real_##routine(version, action, kind, exception, context);                         \
  }

WB_PARK_BEFORE(__gxx_personality_v0)
WB_PARK_BEFORE(__gcc_personality_v0)
#endif
