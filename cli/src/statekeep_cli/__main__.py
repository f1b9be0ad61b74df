from statekeep_cli import main

main()
