UNITS := $(wildcard $(addprefix systemd/*.,service socket mount))

.PHONY: install-systemd
install: install-systemd

# The units have the paths of a Debian package, which are changed to those of this installation.
install-systemd:
	$(foreach unit,$(UNITS),$(call install_output,$(RELOCATE) $(unit),$(UNITDIR)/$(notdir $(unit))) &&) :
	install -D -m 644 systemd/sysusers.conf '$(DESTDIR)$(PREFIX)/lib/sysusers.d/tensord.conf'
	install -D -m 644 systemd/gpu.conf '$(DESTDIR)$(DATADIR)/tensord/systemd/gpu.conf'
