// StableHLO's scalar operations, where they differ from those of C++. Both targets include this.

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

namespace hlo {

template <int bytes> struct Integers;
template <> struct Integers<1> { typedef int8 Signed; typedef uint8 Unsigned; };
template <> struct Integers<2> { typedef int16 Signed; typedef uint16 Unsigned; };
template <> struct Integers<4> { typedef int32 Signed; typedef uint32 Unsigned; };
template <> struct Integers<8> { typedef int64 Signed; typedef uint64 Unsigned; };
template <class T> using Signed = typename Integers<sizeof(T)>::Signed;
template <class T> using Unsigned = typename Integers<sizeof(T)>::Unsigned;

template <class T> constexpr int bit_count = 8 * sizeof(T);
template <class T> constexpr bool is_bool = T(2) == T(1);
template <class T> constexpr bool is_float = !is_bool<T> && T(0.5) != T(0);
template <class T> constexpr bool is_signed = T(-1) < T(0);

template <class To, class From> DEVICE To bit_cast(From x) {
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}

// A float that is out of an integer type's range saturates, and NaN becomes 0.
template <class To, class From> DEVICE To convert(From x) {
  if constexpr (is_float<From> && !is_float<To> && !is_bool<To>) {
    constexpr To highest = To(~0ull >> (64 - bit_count<To> + is_signed<To>));
    constexpr To lowest = To(~highest);
    const bool is_high = x >= From(highest), is_low = x <= From(lowest);
    const To in_range = To(is_high | is_low | (x != x) ? From(0) : x);  // selects, with no branch
    return is_high ? highest : is_low ? lowest : in_range;
  } else {
    return To(x);
  }
}

// A slice that is out of bounds is moved back within them.
template <class T> DEVICE int clamp_index(T x, int highest) {
  if constexpr (sizeof(T) < 4) return clamp_index(int32(x), highest);
  else return x < T(0) ? 0 : x > T(highest) ? highest : int(x);
}

// NaN propagates, and -0 is less than +0.
template <class T> DEVICE T maximum(T x, T y) {
  const T greater = x > y || x != x ? x : y;
  if constexpr (!is_float<T>) return greater;
  else return x == y ? bit_cast<T>(bit_cast<Unsigned<T>>(x) & bit_cast<Unsigned<T>>(y)) : greater;
}

template <class T> DEVICE T minimum(T x, T y) {
  const T lesser = x < y || x != x ? x : y;
  if constexpr (!is_float<T>) return lesser;
  else return x == y ? bit_cast<T>(bit_cast<Unsigned<T>>(x) | bit_cast<Unsigned<T>>(y)) : lesser;
}

template <class T> DEVICE T abs(T x) {
  if constexpr (is_float<T>) return fabs(x);
  else return x < 0 ? T(-Unsigned<T>(x)) : x;
}

template <class T> DEVICE T sign(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : x; }

template <class T> DEVICE T invert(T x) {
  if constexpr (is_bool<T>) return !x;
  else return ~x;
}

// As in XLA, an integer x / 0 has every bit set, x % 0 is x, and the least integer / -1 wraps.
template <class T> DEVICE T divide(T x, T y) {
  if constexpr (is_float<T>) return x / y;
  else return y == 0 ? T(-1) : is_signed<T> && y == T(-1) ? T(-Unsigned<T>(x)) : T(x / y);
}

template <class T> DEVICE T remainder(T x, T y) {
  if constexpr (is_float<T>) return fmod(x, y);
  else return y == 0 ? x : is_signed<T> && y == T(-1) ? T(0) : T(x % y);
}

template <class T> DEVICE T power(T base, T exponent) {
  static_assert(is_float<T>, "JAX lowers powers of integers to multiplications");
  return pow(base, exponent);
}

// A shift by the width or more, or by a negative amount, shifts every bit out.
template <class T> DEVICE T shift_left(T x, T amount) {
  return Unsigned<T>(amount) < bit_count<T> ? T(Unsigned<T>(x) << amount) : T(0);
}

template <class T> DEVICE T shift_right_logical(T x, T amount) {
  return Unsigned<T>(amount) < bit_count<T> ? T(Unsigned<T>(x) >> amount) : T(0);
}

template <class T> DEVICE T shift_right_arithmetic(T x, T amount) {
  return Signed<T>(x) >> (Unsigned<T>(amount) < bit_count<T> ? amount : bit_count<T> - 1);
}

template <class T> DEVICE T popcnt(T x) { return __popcll(Unsigned<T>(x)); }

template <class T> DEVICE T count_leading_zeros(T x) {
  return __clzll(Unsigned<T>(x)) - (64 - bit_count<T>);
}

// Rounds to nearest even in a narrower format, which has no subnormal numbers.
template <int exponent_bits, int mantissa_bits, class T> DEVICE T reduce_precision(T x) {
  using U = Unsigned<T>;
  constexpr int full_mantissa = sizeof(T) == 4 ? 23 : 52;
  constexpr int full_exponent = bit_count<T> - 1 - full_mantissa;
  constexpr U sign_mask = U(1) << (bit_count<T> - 1);
  constexpr U exponent_mask = sign_mask - (U(1) << full_mantissa);
  U bits = bit_cast<U>(x);
  if constexpr (mantissa_bits < full_mantissa) {
    constexpr int dropped = full_mantissa - mantissa_bits;
    constexpr U unit = U(1) << dropped;
    bits = (bits + unit / 2 - 1 + (bits >> dropped & 1)) & ~(unit - 1);
  }
  if constexpr (exponent_bits < full_exponent) {
    constexpr int bias = (1 << (exponent_bits - 1)) - 1, full_bias = (1 << (full_exponent - 1)) - 1;
    const int exponent = int((bits & exponent_mask) >> full_mantissa) - full_bias;
    if (exponent > bias) bits = (bits & sign_mask) | exponent_mask;
    else if (exponent <= -bias) bits &= sign_mask;
  }
  return x != x ? x : bit_cast<T>(bits);
}

// An integer that sorts as IEEE 754's totalOrder sorts the float.
template <class T> DEVICE Signed<T> total_order(T x) {
  const Signed<T> bits = bit_cast<Signed<T>>(x);
  return bits < 0 ? bits ^ Signed<T>(~Unsigned<T>(0) >> 1) : bits;
}

}  // namespace hlo

// An array of which only the element of the current iteration exists.
template <class T> struct Register {
  T element;
  DEVICE T &operator[](int) { return element; }
};
