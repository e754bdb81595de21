from ringloom.cli import main

main(prog_name="ringloom")
