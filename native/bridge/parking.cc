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

extern "C" {

_Unwind_Reason_Code __real___gxx_personality_v0(int, _Unwind_Action, _Unwind_Exception_Class,
                                                _Unwind_Exception*, _Unwind_Context*);

[[gnu::used]] _Unwind_Reason_Code __wrap___gxx_personality_v0(int version, _Unwind_Action action,
                                                              _Unwind_Exception_Class kind,
                                                              _Unwind_Exception* exception,
                                                              _Unwind_Context* context) {
  while (action & _UA_FORCE_UNWIND) pause();
  return __real___gxx_personality_v0(version, action, kind, exception, context);
}
}
#endif
