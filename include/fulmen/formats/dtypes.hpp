#pragma once

#include <array>
#include <string>
#include <string_view>

#include <c10/core/ScalarType.h>
#include <fmt/format.h>

#include <fulmen/base/errors.hpp>

namespace fulmen::detail {

/// What the file formats call a dtype. An empty name does not exist.
struct DtypeNames {
  at::ScalarType type;
  std::string_view python;
  std::string_view storage;  ///< Python's storage class. Newer dtypes have none.
  std::string_view safetensors;
};

inline constexpr auto dtype_names = std::to_array<DtypeNames>({
    {at::kFloat, "float32", "FloatStorage", "F32"},
    {at::kDouble, "float64", "DoubleStorage", "F64"},
    {at::kHalf, "float16", "HalfStorage", "F16"},
    {at::kBFloat16, "bfloat16", "BFloat16Storage", "BF16"},
    {at::kLong, "int64", "LongStorage", "I64"},
    {at::kInt, "int32", "IntStorage", "I32"},
    {at::kShort, "int16", "ShortStorage", "I16"},
    {at::kChar, "int8", "CharStorage", "I8"},
    {at::kByte, "uint8", "ByteStorage", "U8"},
    {at::kBool, "bool", "BoolStorage", "BOOL"},
    {at::kComplexFloat, "complex64", "ComplexFloatStorage", "C64"},
    {at::kComplexDouble, "complex128", "ComplexDoubleStorage", ""},
    {at::kUInt16, "uint16", "", "U16"},
    {at::kUInt32, "uint32", "", "U32"},
    {at::kUInt64, "uint64", "", "U64"},
    {at::kFloat8_e4m3fn, "float8_e4m3fn", "", "F8_E4M3"},
    {at::kFloat8_e5m2, "float8_e5m2", "", "F8_E5M2"},
    {at::kFloat8_e4m3fnuz, "float8_e4m3fnuz", "", "F8_E4M3FNUZ"},
    {at::kFloat8_e5m2fnuz, "float8_e5m2fnuz", "", "F8_E5M2FNUZ"},
    {at::kFloat8_e8m0fnu, "float8_e8m0fnu", "", "F8_E8M0"},
    {at::kComplexHalf, "complex32", "", ""},
});

inline const DtypeNames& names_of(at::ScalarType type) {
  for (const DtypeNames& names : dtype_names) {
    if (names.type == type) return names;
  }
  file_failure(std::string{"tensors of dtype "} + c10::toString(type) + " cannot be saved");
}

inline at::ScalarType dtype_named(std::string_view name, std::string_view DtypeNames::* column,
                                  std::string_view tensor) {
  for (const DtypeNames& names : dtype_names) {
    if (!name.empty() && names.*column == name) return names.type;
  }
  file_failure(fmt::format("its tensor '{}' has the unsupported dtype '{}'. Convert it in Python", tensor, name));
}

}  // namespace fulmen::detail
