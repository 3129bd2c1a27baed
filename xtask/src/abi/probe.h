// Helpers of the program that prints a TensorRT's slots. It is compiled against that version's
// headers with access control off, and never linked to TensorRT.
#pragma once

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <utility>

namespace probe {

constexpr long kAbsent = -1;

// Every listed type has a stand-in derived from this, which is found where the version lacks it.
struct Absent {};

template <class T, class = void>
constexpr bool exists = false;
template <class T>
constexpr bool exists<T, std::void_t<decltype(sizeof(T))>> = !std::is_base_of_v<Absent, T>;

template <class T>
using OrAbsent = std::conditional_t<exists<T>, T, Absent>;

inline void print(char const* key, long value) {
    value == kAbsent ? std::printf("%s -\n", key) : std::printf("%s %ld\n", key, value);
}

[[noreturn]] inline void fail(char const* subject, char const* fault) {
    std::fprintf(stderr, "%s %s\n", subject, fault);
    std::exit(1);
}

// Reads the slot out of a pointer to a virtual method.
template <class Pointer>
long slot_of(Pointer method) {
    std::array<size_t, 2> words;
    static_assert(sizeof words == sizeof method);
    std::memcpy(&words, &method, sizeof words);
#ifdef __aarch64__
    bool const is_virtual = words[1] == 1;
#else
    bool const is_virtual = words[0] % 2 == 1 && words[1] == 0;
#endif
    if (!is_virtual) fail("a listed method", "is not a virtual method of a first base class");
    return words[0] / sizeof(void*);
}

// Picks the overload with exactly this signature, const or not.
template <class Signature>
struct Exactly;
template <class Return, class... Parameters>
struct Exactly<Return(Parameters...)> {
    template <class Class>
    static long slot(Return (Class::*method)(Parameters...)) {
        return slot_of(method);
    }
    template <class Class>
    static long slot(Return (Class::*method)(Parameters...) const) {
        return slot_of(method);
    }
};

// The result of `find` for `Class`, or kAbsent if that does not compile.
template <class Class, class Find>
long find_in(Find find) {
    if constexpr (std::is_invocable_v<Find, OrAbsent<Class>*>) {
        return find(static_cast<OrAbsent<Class>*>(nullptr));
    } else {
        return kAbsent;
    }
}

template <class First, class Second>
struct Both : First, Second {};

// A destructor has no address, so delete an object whose every slot reports its own number.
inline long called_slot;
template <size_t... slots>
auto reporting_table(std::index_sequence<slots...>) {
    return std::array<void (*)(void*), sizeof...(slots)>{[](void*) { called_slot = slots; }...};
}

template <class Class>
long deleting_slot() {
    if constexpr (std::has_virtual_destructor_v<OrAbsent<Class>>) {
        auto const table = reporting_table(std::make_index_sequence<64>{});
        void const* object[8] = {table.data()};
        delete reinterpret_cast<Class*>(object);
        return called_slot;
    } else {
        return kAbsent;
    }
}

// Before TensorRT 10 `destroy` deletes a parser, and has the same slot in every build.
template <class Class>
long parser_deleting_slot() {
    long const slot = find_in<Class>([](auto* self) -> decltype(self->destroy(), 0L) {
        return slot_of(&std::remove_pointer_t<decltype(self)>::destroy);
    });
    return slot != kAbsent ? slot : deleting_slot<Class>();
}

template <class Class, class Implementation>
long implementation_offset() {
    if constexpr (std::is_same_v<Class, nvinfer1::ILayer>) {
        // The base of the layers leaves the usual name to those that derive from it.
        static_assert(std::is_same_v<decltype(Class::mLayer), Implementation*>);
        return offsetof(Class, mLayer);
    } else if constexpr (exists<Class>) {
        static_assert(std::is_same_v<decltype(Class::mImpl), Implementation*>);
        return offsetof(Class, mImpl);
    } else {
        return kAbsent;
    }
}

template <class Class>
struct Extended : Class {
    virtual void first_new_slot() {}
};

// Prints how many slots the headers give a class that the library implements, by its mangled name.
template <class Class>
void print_vtable(long most) {
    if constexpr (exists<Class>) {
        long const slots = slot_of(&Extended<Class>::first_new_slot);
        std::printf("vtable %s %ld\n", typeid(Class).name(), std::min(slots, most));
    }
}

// Prints a callback class's layout. `known` counts its slots that are listed.
template <class Class>
void print_callback(char const* name, long known) {
    if constexpr (exists<Class>) {
        static_assert(sizeof(Class) == sizeof(void*), "a callback class has data members");
        long const slots = slot_of(&Extended<Class>::first_new_slot);
        std::printf("slots %s %ld\n", name, slots);
        if (std::has_virtual_destructor_v<Class>) known += 2;
        auto const versioned = [&](auto* self) -> decltype(self->getInterfaceInfo(), 0L) {
            using Self = std::remove_pointer_t<decltype(self)>;
            // Neither method reads the object, and a qualified call does not use its table.
            void* storage = nullptr;
            self = reinterpret_cast<Self*>(&storage);
            auto const info = self->Self::getInterfaceInfo();
            using Info = decltype(info);
            static_assert(sizeof info == 16 && offsetof(Info, major) == 8 &&
                          offsetof(Info, minor) == 12);
            auto const fact = [&](char const* key, long value) {
                std::printf("interface %s::%s %ld\n", name, key, value);
            };
            // A table's values have no spaces.
            std::string kind = info.kind;
            std::replace(kind.begin(), kind.end(), ' ', '+');
            std::printf("interface %s::kind %s\n", name, kind.c_str());
            fact("major", info.major);
            fact("minor", info.minor);
            fact("language", static_cast<long>(self->Self::getAPILanguage()));
            fact("getInterfaceInfo", slot_of(&Self::getInterfaceInfo));
            fact("getAPILanguage", slot_of(&Self::getAPILanguage));
            return 2;
        };
        if (long const added = find_in<Class>(versioned); added != kAbsent) known += added;
        if (known != slots) fail(name, "has virtual methods that are not listed");
    }
}

// Prints the mangled names of a class and its bases, the root first.
template <class Class>
void print_classes(char const* name) {
    if constexpr (exists<Class>) {
        std::type_info const* type = &typeid(Class);
        std::string names = type->name();
        while (auto const derived = dynamic_cast<abi::__si_class_type_info const*>(type)) {
            type = derived->__base_type;
            names = type->name() + ("," + names);
        }
        if (typeid(*type) != typeid(abi::__class_type_info)) fail(name, "has several bases");
        std::printf("classes %s %s\n", name, names.c_str());
    }
}

}  // namespace probe
