# It takes the place of your project's build and tests.
all:
	@echo "building, with the cards [$$JOBRUN_DEVICES]"

test:
	@echo "testing, with the cards [$$JOBRUN_DEVICES]"
