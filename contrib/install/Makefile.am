# What an installation has besides the libraries and tools.

moduledir = $(datadir)/modulefiles/gpucoll
examplesdir = $(pkgdatadir)/examples
manualdir = $(docdir)/docs

dist_doc_DATA = CHANGELOG.md LICENSE README.md
dist_manual_DATA = \
    docs/allreduce.csv \
    docs/allreduce.svg \
    docs/architecture.md \
    docs/aware.md \
    docs/channels.md \
    docs/checking.md \
    docs/collectives.md \
    docs/install.md \
    docs/nodes.md \
    docs/parameters.md \
    docs/performance.md \
    docs/profiling.md \
    docs/rma.md \
    docs/security.md \
    docs/streams.md \
    docs/testing.md \
    docs/troubleshooting.md \
    docs/tuning.md
dist_man_MANS = docs/man/gpucoll.7 docs/man/gpucoll-info.1 docs/man/gpucoll-tune.1 \
    docs/man/gpucoll-run.1 docs/man/mpi-ext-gpucoll.3
dist_examples_DATA = \
    contrib/examples/allreduce.c \
    contrib/examples/allreduce_cupy.py \
    contrib/examples/allreduce_fortran.f90 \
    contrib/examples/allreduce_torch.py \
    contrib/examples/job.slurm \
    contrib/examples/streams.py

# Filled in while installing, when the folders are final.
fill_in = sed -e 's|[@]VERSION@|$(VERSION)|' -e 's|[@]bindir@|$(bindir)|' \
    -e 's|[@]mandir@|$(mandir)|' -e 's|[@]pkgconfigdir@|$(pkgconfigdir)|' \
    -e 's|[@]componentdir@|$(componentdir)|' -e 's|[@]MPICC@|$(MPICC)|' \
    -e 's|[@]MPIFORT@|$(MPIFORT)|' -e 's|[@]CUDA_HOME@|$(CUDA_HOME)|' \
    -e 's|[@]libdir@|$(libdir)|'
installed_launcher = '$(DESTDIR)$(bindir)/gpucoll-run'
installed_env = '$(DESTDIR)$(pkgdatadir)/env.sh'
installed_module = '$(DESTDIR)$(moduledir)/$(VERSION)'
installed_makefile = '$(DESTDIR)$(examplesdir)/Makefile'

install-exec-local:
	$(MKDIR_P) '$(DESTDIR)$(bindir)'
	$(fill_in) $(srcdir)/contrib/tools/gpucoll-run.in >$(installed_launcher)
	chmod 755 $(installed_launcher)

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(moduledir)' '$(DESTDIR)$(examplesdir)'
	$(fill_in) $(srcdir)/contrib/install/env.sh.in >$(installed_env)
	$(fill_in) $(srcdir)/contrib/install/modulefile.in >$(installed_module)
	$(fill_in) $(srcdir)/contrib/install/examples.mk.in >$(installed_makefile)
	chmod 644 $(installed_env) $(installed_module) $(installed_makefile)

uninstall-local:
	rm -f $(installed_launcher) $(installed_env) $(installed_module) $(installed_makefile)

# A folder stays if it holds a user's files, or another version's module.
uninstall-hook:
	-rmdir '$(DESTDIR)$(examplesdir)' '$(DESTDIR)$(pkgdatadir)' '$(DESTDIR)$(moduledir)' \
	    '$(DESTDIR)$(manualdir)' '$(DESTDIR)$(docdir)' '$(DESTDIR)$(awareincludedir)'

EXTRA_DIST += contrib/install/env.sh.in contrib/install/examples.mk.in \
    contrib/install/modulefile.in contrib/install/spack
