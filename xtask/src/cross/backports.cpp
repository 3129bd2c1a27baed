// What GCC 14's code takes from a libstdc++ newer than GCC 7's, so that it runs with that one.
//
// Linking libstdc++ statically would also run there, but TensorRT loads the system's. Exceptions
// and type identities pass between it and the wrapper, and are only sure to work in one runtime.
//
// The definitions go by their symbols' names and are hidden, so they replace nothing for TensorRT.
// If another is ever needed, the check of the binaries names the version that it comes from.
#include <cxxabi.h>

#include <exception>
#include <new>

// An attribute would not do: the compiler has its own declaration of the last.
asm(".hidden _ZSt21ios_base_library_initv, _ZSt28__throw_bad_array_new_lengthv");
asm(".hidden __cxa_call_terminate");

extern "C" {

// std::ios_base_library_init is never called. <iostream> refers to it so as to refuse a library
// that does not set up std::cout by itself; cxx includes that header, but uses no standard stream.
void _ZSt21ios_base_library_initv() {}

// std::__throw_bad_array_new_length, from std::allocator.
[[noreturn]] void _ZSt28__throw_bad_array_new_lengthv() { throw std::bad_array_new_length(); }

// An exception has reached a noexcept function.
[[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
    if (exception != nullptr) {
        abi::__cxa_begin_catch(exception);
    }
    std::terminate();
}
}
