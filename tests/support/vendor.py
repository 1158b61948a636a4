"""A stand-in for AMD's packages, which lets Debian's ROCm 5.7 pass for a vendor's."""

from hipship.sdk.vendor import Dependency, VendorPackages


class StandInVendor(VendorPackages):
    """Its dependencies have names that Debian's SDK satisfies, so that the debs install there."""

    rpath = ("/opt/rocm-5.7.1/lib", "/opt/rocm/lib")
    family = ""

    def owns(self, soname):
        return soname.startswith("libamdhip64.")

    def depends(self, sonames, archs):
        if not any(map(self.owns, sonames)):
            return []
        return [Dependency(("runtime", "libamdhip64-5")), Dependency(("hipcc",), "5.7", "5.8")]

    def kernels(self, sonames, archs):
        if not any(map(self.owns, sonames)):
            return []
        return [Dependency((f"kernels-{arch}",)) for arch in archs]
