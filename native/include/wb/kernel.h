#pragma once

// What a C++ kernel is written against. Every edit compiles it, so it includes little.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <type_traits>

#include "wb/vector_math.h"

namespace wb {

/// A contiguous array. An optional input that is absent is false, and has no elements.
template <class T>
struct Array {
  T* data;
  int64_t size;
  int64_t ndim;
  const int64_t* shape;

  T& operator[](int64_t i) const { return data[i]; }
  T* begin() const { return data; }
  T* end() const { return data + size; }
  explicit operator bool() const { return shape != nullptr; }
};

template <class T>
using In = Array<const T>;
template <class T>
using Out = Array<T>;
/// An input that the op names in `mutates`.
template <class T>
using InOut = Array<T>;

/// A dynamic input or output, or an attribute that is a list.
template <class T>
class List {
 public:
  explicit List(int64_t count = 0) : data(new T[count]), size(count) {}
  List(const List& other) : List(other.size) {
    for (int64_t i = 0; i < size; ++i) data[i] = other.data[i];
  }
  List& operator=(List other) {
    T* const old = data;
    data = other.data;
    size = other.size;
    other.data = old;
    return *this;
  }
  ~List() { delete[] data; }

  T& operator[](int64_t i) const { return data[i]; }
  T* begin() const { return data; }
  T* end() const { return data + size; }

  T* data;
  int64_t size;
};

/// As a kernel's first parameter, it has the kernel run `count` times, spread over threads.
struct Block {
  int64_t index;
  int64_t count;
};

namespace detail {

template <class To, class From>
To Bits(From from) {
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

/// Drops the low `count` bits, rounding to nearest and ties to even.
inline uint32_t RoundOff(uint32_t value, int count) {
  return (value + (1u << (count - 1)) - 1 + (value >> count & 1)) >> count;
}

}  // namespace detail

/// The two 16-bit floats are only storage: arithmetic on them happens in float.
struct float16 {
  float16() = default;
  float16(float value) {
    const uint32_t all = detail::Bits<uint32_t>(value), rest = all & 0x7fffffff;
    uint32_t half;
    if (rest > 0x7f800000) {
      half = 0x7c00 | (rest >> 13 & 0x3ff ? rest >> 13 & 0x3ff : 0x200);
    } else if (rest >= 0x47800000) {
      half = 0x7c00;
    } else if (rest >= 0x38800000) {
      half = detail::RoundOff(rest - 0x38000000, 13);
    } else {
      half = rest < 0x33000000 ? 0
                               : detail::RoundOff((rest & 0x7fffff) | 0x800000, 126 - (rest >> 23));
    }
    bits = static_cast<uint16_t>((all >> 16 & 0x8000) | half);
  }
  operator float() const {
    const uint32_t rest = bits & 0x7fffu, sign = (bits & 0x8000u) << 16;
    const uint32_t wide = rest < 0x400 ? detail::Bits<uint32_t>(static_cast<float>(rest) * 0x1p-24f)
                                       : (rest << 13) + (rest >= 0x7c00 ? 0x70000000 : 0x38000000);
    return detail::Bits<float>(sign | wide);
  }
  uint16_t bits;
};

struct bfloat16 {
  bfloat16() = default;
  bfloat16(float value) {
    const uint32_t all = detail::Bits<uint32_t>(value);
    const bool is_nan = (all & 0x7fffffff) > 0x7f800000;
    bits = static_cast<uint16_t>(is_nan ? all >> 16 | (all & 0x7f0000 ? 0 : 0x40)
                                        : detail::RoundOff(all, 16));
  }
  operator float() const { return detail::Bits<float>(static_cast<uint32_t>(bits) << 16); }
  uint16_t bits;
};

// The rest turns a launch's slots into a kernel's arguments. workbench.kernels.slots writes them:
// each value is a tag and then its contents.
namespace detail {

enum Tag : uint64_t { kNone, kInt, kFloat, kText, kList, kArray, kInlineArray };

struct Mismatch : std::exception {
  explicit Mismatch(const char* name) {
    __builtin_snprintf(text, sizeof text,
                       "the type of parameter `%.60s` cannot hold the value that the op was given. "
                       "Use one that can, such as double or int64_t for a number.",
                       name);
  }
  const char* what() const noexcept override { return text; }
  char text[256];
};

struct Reader {
  const uint64_t* next;
  Block block;
  const char* const* name;  ///< Of the parameter that is being read.

  uint64_t Take() { return *next++; }
  void Expect(Tag tag) {
    if (Take() != tag) throw Mismatch(*name);
  }
  const char* Bytes(uint64_t size) {
    const char* bytes = reinterpret_cast<const char*>(next);
    next += size / 8 + 1;
    return bytes;
  }
};

/// Its size in bytes, over NumPy's letter for its kind.
template <class T>
constexpr uint64_t kCode = sizeof(T) << 8 | (std::is_same_v<T, bool>       ? 'b'
                                             : std::is_same_v<T, bfloat16> ? 'V'
                                             : std::is_same_v<T, float16>  ? 'f'
                                             : std::is_floating_point_v<T> ? 'f'
                                             : std::is_unsigned_v<T>       ? 'u'
                                             : std::is_integral_v<T>       ? 'i'
                                                                           : 'c');

template <class T>
T Read(Reader& reader);

// Overloads on what a type can do, so that <string>, <vector> and <optional> need not be included.
template <int N>
struct Rank : Rank<N - 1> {};
template <>
struct Rank<0> {};

inline void Fill(Reader& reader, Block& block, Rank<3>) { block = reader.block; }

template <class T>
void Fill(Reader& reader, Array<T>& array, Rank<3>) {
  const uint64_t tag = reader.Take();
  if (tag == kNone) return;
  if ((tag != kArray && tag != kInlineArray) || reader.Take() != kCode<std::remove_const_t<T>>)
    throw Mismatch(*reader.name);
  array.size = static_cast<int64_t>(reader.Take());
  array.ndim = static_cast<int64_t>(reader.Take());
  array.shape = reinterpret_cast<const int64_t*>(reader.next);
  reader.next += array.ndim;
  array.data = reinterpret_cast<T*>(
      tag == kArray ? reader.Take()
                    : reinterpret_cast<uintptr_t>(reader.Bytes(array.size * sizeof(T))));
}

template <class T>
void Fill(Reader& reader, List<T>& list, Rank<3>) {
  reader.Expect(kList);
  list = List<T>(static_cast<int64_t>(reader.Take()));
  for (T& item : list) item = Read<T>(reader);
}

inline void Fill(Reader& reader, const char*& text, Rank<3>) {
  reader.Expect(kText);
  text = reader.Bytes(reader.Take());
}

template <class Text, class = typename Text::traits_type>
void Fill(Reader& reader, Text& text, Rank<2>) {
  reader.Expect(kText);
  const uint64_t size = reader.Take();
  text = Text(reader.Bytes(size), size);
}

template <class Optional>
auto Fill(Reader& reader, Optional& optional, Rank<2>) -> decltype(void(optional.has_value())) {
  if (*reader.next == kNone) return reader.Expect(kNone);
  optional = Read<typename Optional::value_type>(reader);
}

template <class Vector>
auto Fill(Reader& reader, Vector& vector, Rank<1>) -> decltype(vector.pop_back()) {
  reader.Expect(kList);
  for (uint64_t count = reader.Take(); count > 0; --count) {
    vector.push_back(Read<typename Vector::value_type>(reader));
  }
}

template <class Number>
void Fill(Reader& reader, Number& number, Rank<0>) {
  const uint64_t tag = reader.Take();
  if (tag == kInt) {
    const auto value = static_cast<int64_t>(reader.Take());
    number = static_cast<Number>(value);
    if constexpr (std::is_integral_v<Number>) {
      if (static_cast<int64_t>(number) != value || (value < 0 && std::is_unsigned_v<Number>))
        throw Mismatch(*reader.name);
    }
  } else if (tag == kFloat && !std::is_integral_v<Number>) {
    number = static_cast<Number>(Bits<double>(reader.Take()));
  } else {
    throw Mismatch(*reader.name);
  }
}

template <class T>
T Read(Reader& reader) {
  T value{};
  Fill(reader, value, Rank<3>());
  return value;
}

template <class T>
T ReadParameter(Reader& reader) {
  T value = Read<T>(reader);
  ++reader.name;
  return value;
}

/// Braces evaluate the arguments in order, which a plain call does not.
template <class Result, class... Parameters>
struct Call {
  Call(Result (*kernel)(Parameters...), std::decay_t<Parameters>... arguments) {
    if constexpr (std::is_void_v<Result>) {
      kernel(arguments...);
    } else {
      static_assert(std::is_integral_v<Result> && !std::is_same_v<Result, bool>,
                    "a kernel returns void, or an int status");
      status = static_cast<int>(kernel(arguments...));
    }
  }
  int status = 0;
};

template <class Result, class... Parameters>
int Run(Result (*kernel)(Parameters...), const char* const* names, const uint64_t* slots,
        uint32_t block, uint32_t count) {
  [[maybe_unused]] Reader reader{slots, {block, count}, names};
  return Call<Result, Parameters...>{kernel, ReadParameter<std::decay_t<Parameters>>(reader)...}
      .status;
}

}  // namespace detail
}  // namespace wb
