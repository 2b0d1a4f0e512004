MAN_TEMPLATES := $(wildcard packaging/man/*.in)
PYTHON_SOURCES += packaging/manual.py

.PHONY: install-manual deb test-deb test-systemd
install: install-manual

# $(call install_page,PAGE)
install_page = page=$$(python3 packaging/manual.py packaging/man/$(1).in $(BUILD)/bin) && \
  $(call install_output,printf '%s\n' "$$page" | $(RELOCATE),$(MANDIR)/man$(subst .,,$(suffix $(1)))/$(1))

install-manual: $(BUILD)/bin/tensord $(BUILD)/bin/tensorctl
	$(foreach page,$(MAN_TEMPLATES:packaging/man/%.in=%),$(call install_page,$(page)) &&) :
	install -D -m 644 -t '$(DESTDIR)$(DOCDIR)' docs/*.md docs/*.svg CHANGELOG.md
	install -D -m 644 -t '$(DESTDIR)$(DOCDIR)/guides' docs/guides/*.md
	install -D -m 644 -t '$(DESTDIR)$(DATADIR)/bash-completion/completions' packaging/completion/*

DEB := build/deb
DEB_SOURCES := Makefile $(shell find tests -name '*.mk') \
  CHANGELOG.md $(shell find client daemon docs examples lib packaging proto scripts systemd -type f)

deb: $(DEB)/built
	@ls $(DEB)/*.deb

$(DEB)/built: $(DEB_SOURCES) | packages
	$(call say,DEB) packaging/make_deb.sh $(DEB) $(VERSION) $(DEB_SOURCES) && touch $@

GUEST := build/guest

$(GUEST)/built: $(addprefix tests/systemd/,make_image.sh agent.sh agent.service) | packages
	$(call say,IMAGE) $< $(GUEST) && touch $@

test-deb test-systemd: $(DEB)/built $(VENV)/requirements.installed
test-deb: $(BUILD)/bin/tensord
	@$(RUN_INTEGRATION_TESTS) -m deb
test-systemd: $(GUEST)/built
	@$(RUN_INTEGRATION_TESTS) -vv tests/systemd
