%bcond rocblas 1
%bcond hipblaslt 1

# rocm-rpm-macros has the distribution's list. Like that one, this is in quotes.
%{!?rocm_gpu_list_default:%global rocm_gpu_list_default "gfx90a;gfx942;gfx1030;gfx1100"}

# ROCm's clang compiles the kernels, so the build's flags must be clang's.
%global toolchain clang
# Its bitcode need not be that of the clang which links.
%global _lto_cflags %{nil}

# On RHEL the Python may be another than the system's, such as 3.12.
%{!?python3_pkgversion:%global python3_pkgversion 3}
%define distinfo %{python3_sitearch}/gemm_core-%{version}.dist-info
%global plugindir %{_libdir}/gemm-core-0
# Back ends and the Python module are opened by path, and nothing links to them.
%global __provides_exclude_from ^(%{plugindir}|%{python3_sitearch})/.*\\.so$

%global _description %{expand:
gemm-core multiplies matrices on AMD GPUs and on the CPU, and falls back from
one back end to the next where a library or its kernels are missing.}

Name:           gemm-core
Version:        0.1.0
Release:        1%{?dist}
Summary:        GEMM library with fused bias and activation
License:        Apache-2.0
URL:            https://example.org/gemm-core
Source0:        %{url}/%{name}-%{version}.tar.gz
Source1:        gemm-core.1
# Fedora bundles no BLAS. Not for upstream, whose wheels need one.
Patch:          use-system-blas.patch

# ROCm exists for no other.
ExclusiveArch:  x86_64

BuildRequires:  clang
BuildRequires:  cmake >= 3.25
BuildRequires:  flexiblas-devel
BuildRequires:  ninja-build
BuildRequires:  python3-devel >= 3.11
BuildRequires:  rocm-comgr-devel
BuildRequires:  rocm-compilersupport-macros
BuildRequires:  rocm-hip-devel
BuildRequires:  rocm-rpm-macros
BuildRequires:  rocm-runtime-devel
%if %{with rocblas}
BuildRequires:  rocblas-devel
%endif
%if %{with hipblaslt}
BuildRequires:  hipblas-common-devel
BuildRequires:  hipblaslt-devel
%endif

Recommends:     %{name}-hip%{?_isa} = %{version}-%{release}
%if %{with rocblas}
Recommends:     %{name}-rocblas%{?_isa} = %{version}-%{release}
%endif
%if %{with hipblaslt}
Recommends:     %{name}-hipblaslt%{?_isa} = %{version}-%{release}
%endif

%description %{_description}

This package has the library and its CPU back end, which uses the system's
BLAS. Each GPU back end is a package of its own.

%package        hip
Summary:        HIP back end for %{name}
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description    hip %{_description}

This package has the library's own kernels for AMD GPUs, which need only the
HIP runtime.

%if %{with rocblas}
%package        rocblas
Summary:        Back end for %{name} that calls rocBLAS
Requires:       %{name}-hip%{?_isa} = %{version}-%{release}

%description    rocblas %{_description}

This package has the back end that calls rocBLAS.
%endif

%if %{with hipblaslt}
%package        hipblaslt
Summary:        Back end for %{name} that calls hipBLASLt
Requires:       %{name}-hip%{?_isa} = %{version}-%{release}

%description    hipblaslt %{_description}

This package has the back end that calls hipBLASLt. Without it, the library
loses only speed.
%endif

%package        devel
Summary:        Development files for %{name}
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description    devel %{_description}

This package has the C headers, and the files by which build systems find them.

%package -n     python3-%{name}
Summary:        Python 3 module and command of %{name}
Requires:       %{name}%{?_isa} = %{version}-%{release}
Recommends:     python%{python3_pkgversion}-numpy
Recommends:     python%{python3_pkgversion}-pyyaml
Suggests:       python%{python3_pkgversion}-zstandard

%description -n python3-%{name} %{_description}

This package has the Python module and the gemm-core command.

%prep
%autosetup -p1
sed -i '1s|.*|#!%{python3}|' python/gemm-core

%build
# The cmake macro has no flags for HIP. The GPU takes no hardening of the stack or of control flow,
# and no TLS dialect, and debug information slows its kernels.
export HIPFLAGS="$(echo " ${CXXFLAGS:-%{optflags}}" |
    sed -E 's/ (-g\S*|-fcf-protection\S*|-fstack-\S+|-flto\S*|-mtls\S+)/ -Xarch_host \1/g') ${HIPFLAGS-}"
%if 0%{?fedora}%{?rhel}
export CXXFLAGS="$CXXFLAGS -I%{_includedir}/flexiblas"
%endif
%cmake -G Ninja \
%if 0%{?fedora}%{?rhel}
    -DGEMM_CORE_BLAS=%{_libdir}/libflexiblas.so \
%endif
    %{?rocmllvm_bindir:-DCMAKE_HIP_COMPILER=%{rocmllvm_bindir}/clang++} \
    -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_HIP_ARCHITECTURES=%{rocm_gpu_list_default} \
    -DGEMM_CORE_HIP=ON \
    -DGEMM_CORE_ROCBLAS=%{with rocblas} \
    -DGEMM_CORE_HIPBLASLT=%{with hipblaslt} \
    -DGEMM_CORE_CUDA=OFF \
    -DGEMM_CORE_PYTHON=ON \
    -DGEMM_CORE_PYTHON_INSTALL_DIR=%{python3_sitearch}
%cmake_build

%install
%cmake_install
install -Dpm 0644 -t %{buildroot}%{_mandir}/man1 %{SOURCE1}
# CMake writes no metadata, from which python3dist(%%{name}) is provided and pip sees the package.
install -d %{buildroot}%{distinfo}
printf 'Metadata-Version: 2.1\nName: %{name}\nVersion: %{version}\n' > %{buildroot}%{distinfo}/METADATA
echo rpm > %{buildroot}%{distinfo}/INSTALLER

%check
# A builder has no GPU: multiply on the CPU, and see that each back end of this build loads.
export LD_LIBRARY_PATH=%{buildroot}%{_libdir}
%{__cc} -o example examples/linear_layer.c \
    -I%{buildroot}%{_includedir} -L%{buildroot}%{_libdir} -lgemm_core
test "$(./example)" = "cpu: 7.5 2 16.5 0"
PYTHONPATH=%{buildroot}%{python3_sitearch} %{python3} -B - \
    cpu hip %{?with_rocblas:rocblas} %{?with_hipblaslt:hipblaslt} <<'END'
import sys, gemm_core
backends = gemm_core.info()["backends"]
assert {each["name"] for each in backends if each["loaded"]} == set(sys.argv[1:]), backends
END

%files
%license LICENSE
%doc README.md
%{_libdir}/libgemm_core.so.0{,.*}
%dir %{plugindir}
%{plugindir}/cpu/
%{plugindir}/tuning/

%files hip
%dir %{plugindir}/rocm*
%{plugindir}/rocm*/libgemm_core_hip_plugin.so

%if %{with rocblas}
%files rocblas
%{plugindir}/rocm*/libgemm_core_rocblas_plugin.so
%endif

%if %{with hipblaslt}
%files hipblaslt
%{plugindir}/rocm*/libgemm_core_hipblaslt_plugin.so
%endif

%files devel
%doc examples
%{_includedir}/gemm_core/
%{_libdir}/libgemm_core.so
%{_libdir}/cmake/gemm_core/
%{_libdir}/pkgconfig/gemm-core.pc

%files -n python3-%{name}
%{_bindir}/gemm-core
%{_mandir}/man1/gemm-core.1*
%{python3_sitearch}/gemm_core/
%{distinfo}/

%changelog
* Fri Dec 25 2026 gemm-core maintainers <maintainers@example.org> - 0.1.0-1
- Initial package
