// Succeeds if comgr translates an empty SPIR-V module. It does not compile against a comgr that predates SPIR-V.
#include <amd_comgr/amd_comgr.h>

#include <cstdint>

static const uint32_t Module[] = {
    0x07230203,   0x00010000, 0, 1, 0,  // magic, version 1.0, generator, bound, schema
    2 << 16 | 17, 4,                    // OpCapability Addresses
    2 << 16 | 17, 6,                    // OpCapability Kernel
    3 << 16 | 14, 2,          2,        // OpMemoryModel Physical64 OpenCL
};

int main() {
  amd_comgr_data_t data;
  amd_comgr_data_set_t input, output;
  amd_comgr_action_info_t action;
  size_t count = 0;
  bool failed = amd_comgr_create_data(AMD_COMGR_DATA_KIND_SPIRV, &data) ||
                amd_comgr_set_data(data, sizeof Module, reinterpret_cast<const char *>(Module)) ||
                amd_comgr_set_data_name(data, "empty.spv") || amd_comgr_create_data_set(&input) ||
                amd_comgr_data_set_add(input, data) || amd_comgr_create_data_set(&output) ||
                amd_comgr_create_action_info(&action) ||
                amd_comgr_do_action(AMD_COMGR_ACTION_TRANSLATE_SPIRV_TO_BC, action, input, output) ||
                amd_comgr_action_data_count(output, AMD_COMGR_DATA_KIND_BC, &count);
  return failed || count != 1;
}
