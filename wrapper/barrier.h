// The exception barrier: cxx runs every call inside this, and hands the text to Rust as an error.
// Its own barrier would let through whatever does not derive from std::exception.
#pragma once

#include <exception>

namespace rust {
namespace behavior {

template <typename Try, typename Fail>
static void trycatch(Try&& call, Fail&& fail) noexcept try {
    call();
} catch (std::exception const& error) {
    fail(error.what());
} catch (...) {
    fail("an exception of unknown type");
}

}  // namespace behavior
}  // namespace rust
