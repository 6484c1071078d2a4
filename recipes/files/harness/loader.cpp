// Reads a code object through comgr, as the HIP runtime does before a first launch. It needs no GPU.
//
//   loader native TARGET FILE   FILE is a code object for TARGET
//   loader spirv TARGET FILE    FILE is SPIR-V, which is first finalised for TARGET
//
// The process is short-lived, so it releases none of comgr's handles.
#include <algorithm>
#include <amd_comgr/amd_comgr.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace {

const std::string triple = "amdgcn-amd-amdhsa--";

void check(amd_comgr_status_t status, const std::string& what) {
  if (status == AMD_COMGR_STATUS_SUCCESS) return;
  const char* reason = "unknown status";
  amd_comgr_status_string(status, &reason);
  throw std::runtime_error("comgr cannot " + what + ": " + reason);
}

// Calls one of the functions that give a size when the buffer is null, and fill it otherwise.
template <class Handle>
std::string fetch(amd_comgr_status_t (*get)(Handle, size_t*, char*), Handle handle, const std::string& what) {
  size_t size = 0;
  check(get(handle, &size, nullptr), "read " + what);
  std::string text(size, '\0');
  check(get(handle, &size, text.data()), "read " + what);
  return text.c_str();
}

amd_comgr_data_t read_file(const char* path, amd_comgr_data_kind_t kind, const char* name) {
  std::ifstream file(path, std::ios::binary);
  const std::string bytes(std::istreambuf_iterator<char>(file), {});
  if (bytes.empty()) throw std::runtime_error(std::string(path) + " is missing or empty");

  amd_comgr_data_t data;
  check(amd_comgr_create_data(kind, &data), "create data");
  check(amd_comgr_set_data(data, bytes.size(), bytes.data()), "take the file's content");
  check(amd_comgr_set_data_name(data, name), "name the data");
  return data;
}

// The processor and the features of a target ID, whose order has no meaning.
std::set<std::string> parts(const std::string& target) {
  std::set<std::string> found;
  std::istringstream stream(target);
  for (std::string part; std::getline(stream, part, ':');) found.insert(part);
  return found;
}

std::string text_at(amd_comgr_metadata_node_t map, const char* key) {
  amd_comgr_metadata_node_t value;
  check(amd_comgr_metadata_lookup(map, key, &value), std::string("find ") + key + " in a kernel's metadata");
  return fetch(amd_comgr_get_metadata_string, value, key);
}

void check_symbol(amd_comgr_data_t object, const std::string& name, amd_comgr_symbol_type_t expected) {
  amd_comgr_symbol_t symbol;
  amd_comgr_symbol_type_t type;
  check(amd_comgr_symbol_lookup(object, name.c_str(), &symbol), "find the symbol " + name + ", which the metadata names");
  check(amd_comgr_symbol_get_info(symbol, AMD_COMGR_SYMBOL_INFO_TYPE, &type), "read the type of " + name);
  if (type != expected) throw std::runtime_error("the symbol " + name + " is not of the type that a kernel needs");
}

void load(amd_comgr_data_t object, const std::string& target) {
  const std::string isa = fetch(amd_comgr_get_data_isa_name, object, "the code object's ISA");
  // The triple before it has several spellings.
  if (parts(isa.substr(std::min(isa.find("gfx"), isa.size()))) != parts(target)) {
    throw std::runtime_error("the code object is for " + isa + ", not for " + target);
  }

  amd_comgr_metadata_node_t metadata, kernels;
  size_t count = 0;
  check(amd_comgr_get_data_metadata(object, &metadata), "read the metadata");
  check(amd_comgr_metadata_lookup(metadata, "amdhsa.kernels", &kernels), "find amdhsa.kernels in the metadata");
  check(amd_comgr_get_metadata_list_size(kernels, &count), "count the kernels");

  // The list is empty for a file that has only variables.
  for (size_t index = 0; index < count; ++index) {
    amd_comgr_metadata_node_t kernel;
    check(amd_comgr_index_list_metadata(kernels, index, &kernel), "read a kernel's metadata");
    check_symbol(object, text_at(kernel, ".name"), AMD_COMGR_SYMBOL_TYPE_FUNC);
    check_symbol(object, text_at(kernel, ".symbol"), AMD_COMGR_SYMBOL_TYPE_OBJECT);
    // The runtime cannot launch a kernel without these.
    text_at(kernel, ".kernarg_segment_size");
    text_at(kernel, ".wavefront_size");
  }
  std::printf("%s: %zu kernel%s\n", isa.c_str(), count, count == 1 ? "" : "s");
}

amd_comgr_action_info_t action_for(const std::string& target) {
  amd_comgr_action_info_t action;
  check(amd_comgr_create_action_info(&action), "create an action");
  check(amd_comgr_action_info_set_isa_name(action, (triple + target).c_str()), "compile for " + target);
  check(amd_comgr_action_info_set_logging(action, true), "keep a log");
  return action;
}

amd_comgr_data_set_t run(amd_comgr_action_kind_t kind, amd_comgr_action_info_t action, amd_comgr_data_set_t input,
                         const std::string& what) {
  amd_comgr_data_set_t output;
  check(amd_comgr_create_data_set(&output), "create a data set");
  const amd_comgr_status_t status = amd_comgr_do_action(kind, action, input, output);
  amd_comgr_data_t log;
  if (status != AMD_COMGR_STATUS_SUCCESS &&
      amd_comgr_action_data_get_data(output, AMD_COMGR_DATA_KIND_LOG, 0, &log) == AMD_COMGR_STATUS_SUCCESS) {
    std::fprintf(stderr, "%s\n", fetch(amd_comgr_get_data, log, "its log").c_str());
  }
  check(status, what);
  return output;
}

// No macro says which SPIR-V actions a header has, and their values differ between releases, so templates look for them.
template <class Action, class = void>
constexpr bool translates_spirv = false;
template <class Action>
constexpr bool translates_spirv<Action, std::void_t<decltype(Action::AMD_COMGR_ACTION_TRANSLATE_SPIRV_TO_BC)>> = true;

template <class Action, class = void>
constexpr bool compiles_spirv = false;
template <class Action>
constexpr bool compiles_spirv<Action, std::void_t<decltype(Action::AMD_COMGR_ACTION_COMPILE_SPIRV_TO_RELOCATABLE)>> = true;

template <class Action = amd_comgr_action_kind_t, class Kind = amd_comgr_data_kind_t, class Info = amd_comgr_action_info_t>
amd_comgr_data_t finalize(const char* path, const std::string& target) {
  if constexpr (!translates_spirv<Action>) {
    throw std::runtime_error("this root's comgr predates SPIR-V, so its runtime cannot finalise the program");
  } else {
    amd_comgr_data_set_t code;
    check(amd_comgr_create_data_set(&code), "create a data set");
    check(amd_comgr_data_set_add(code, read_file(path, Kind::AMD_COMGR_DATA_KIND_SPIRV, "code.spv")), "take the SPIR-V");

    const Info compile = action_for(target);
    check(amd_comgr_action_info_set_device_lib_linking(compile, true), "link the device libraries");
    if constexpr (compiles_spirv<Action>) {
      code = run(Action::AMD_COMGR_ACTION_COMPILE_SPIRV_TO_RELOCATABLE, compile, code, "compile the SPIR-V for " + target);
    } else {
      // The two steps of ROCm 6.4's runtime.
      code = run(Action::AMD_COMGR_ACTION_TRANSLATE_SPIRV_TO_BC, action_for(target), code, "translate the SPIR-V");
      code = run(AMD_COMGR_ACTION_CODEGEN_BC_TO_RELOCATABLE, compile, code, "compile the SPIR-V for " + target);
    }
    code = run(AMD_COMGR_ACTION_LINK_RELOCATABLE_TO_EXECUTABLE, action_for(target), code, "link the finalised code");

    amd_comgr_data_t object;
    check(amd_comgr_action_data_get_data(code, AMD_COMGR_DATA_KIND_EXECUTABLE, 0, &object), "find the finalised code");
    return object;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string form = argc == 4 ? argv[1] : "";
  if (form == "native") {
    load(read_file(argv[3], AMD_COMGR_DATA_KIND_EXECUTABLE, "code.hsaco"), argv[2]);
  } else if (form == "spirv") {
    load(finalize(argv[3], argv[2]), argv[2]);
  } else {
    throw std::runtime_error("usage: loader native|spirv TARGET FILE");
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
