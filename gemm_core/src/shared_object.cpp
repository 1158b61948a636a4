// A minimal reader of the dynamic section of an ELF file.
#include "shared_object.hpp"

#include <elf.h>
#include <sys/stat.h>

#include <cstdio>

namespace gemm_core {
namespace {

class File {
 public:
  explicit File(const std::string& path) : file_(std::fopen(path.c_str(), "rbe"), std::fclose) {}

  uint64_t size() const {
    struct stat status;
    return fstat(fileno(file_.get()), &status) == 0 ? status.st_size : 0;
  }

  template <typename Record>
  bool read(uint64_t offset, Record& record) {
    return seek(offset) && std::fread(&record, sizeof record, 1, file_.get()) == 1;
  }

  std::string read_string(uint64_t offset) {
    char text[PATH_MAX] = {};
    return seek(offset) && std::fread(text, 1, sizeof text - 1, file_.get()) > 0 ? text : "";
  }

 private:
  bool seek(uint64_t offset) { return file_ && fseeko(file_.get(), offset, SEEK_SET) == 0; }

  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

// Returns the program headers, or none for an invalid file. The dynamic loader uses segments, not
// sections.
std::vector<Elf64_Phdr> read_segments(File& file) {
  Elf64_Ehdr header;
  if (!file.read(0, header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64) {
    return {};
  }
  std::vector<Elf64_Phdr> segments(header.e_phnum);
  uint64_t offset = header.e_phoff;
  for (Elf64_Phdr& segment : segments) {
    // Loading a truncated file would raise SIGBUS.
    if (!file.read(offset, segment) || segment.p_offset + segment.p_filesz > file.size()) return {};
    offset += header.e_phentsize;
  }
  return segments;
}

std::vector<Elf64_Dyn> read_dynamic(File& file, const std::vector<Elf64_Phdr>& segments) {
  std::vector<Elf64_Dyn> entries;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_DYNAMIC) continue;
    Elf64_Dyn entry;
    for (uint64_t at = 0; at < segment.p_filesz; at += sizeof entry) {
      if (!file.read(segment.p_offset + at, entry) || entry.d_tag == DT_NULL) break;
      entries.push_back(entry);
    }
  }
  return entries;
}

std::optional<uint64_t> file_offset(const std::vector<Elf64_Phdr>& segments, uint64_t address) {
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz) {
      return address - segment.p_vaddr + segment.p_offset;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<SharedObject> read_shared_object(const std::string& path) {
  File file(path);
  const auto segments = read_segments(file);
  const auto entries = read_dynamic(file, segments);
  std::optional<uint64_t> strings;
  for (const Elf64_Dyn& entry : entries) {
    if (entry.d_tag == DT_STRTAB) strings = file_offset(segments, entry.d_un.d_ptr);
  }
  if (!strings) return std::nullopt;

  SharedObject object{path, file_name_of(path), {}};
  for (const Elf64_Dyn& entry : entries) {
    const uint64_t text = *strings + entry.d_un.d_val;
    if (entry.d_tag == DT_SONAME) object.soname = file.read_string(text);
    if (entry.d_tag == DT_NEEDED) object.needed.push_back(file.read_string(text));
  }
  return object;
}

}  // namespace gemm_core
